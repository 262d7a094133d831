"""The memory that the campaign shares with one trainer and its shim."""

import ctypes
import mmap
from pathlib import Path

SHIM_FIELDS = ["failing", "shortening", "generation", "clock_offset", "failed", "shortened", "stale"]


class Control(ctypes.Structure):
    """`outages` is odd while the disk may refuse writes. `rows` counts those that were logged outside an outage."""

    _fields_ = [(name, ctypes.c_int64) for name in [*SHIM_FIELDS, "outages", "rows"]]


def attach(path: Path) -> Control:
    with path.open("a+b") as file:
        file.truncate(ctypes.sizeof(Control))
        return Control.from_buffer(mmap.mmap(file.fileno(), 0))
