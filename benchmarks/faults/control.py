"""The memory that the campaign shares with one trainer and its shim."""

import ctypes
import errno
import mmap
import subprocess
from pathlib import Path

SHIM_FIELDS = ["failing", "shortening", "generation", "clock_offset", "failed", "shortened", "stale"]
READ_FIELDS = ["read_error", "read_countdown", "read_times", "read_calls", "read_failed", "read_kind"]

READ_ERRORS = {"EIO": errno.EIO, "ESTALE": errno.ESTALE, "EACCES": errno.EACCES}
#: For `read_times`. The last two: that call on that path from then on, and every call from then on.
DURATIONS = {"once": 1, "twice": 2, "for good": -1, "everything": -2}
#: By `read_kind`.
CALLS = {1: "open", 2: "read", 3: "listing", 4: "stat"}


class Control(ctypes.Structure):
    """`outages` is odd while the disk may refuse writes. `rows` counts those that were logged outside an outage."""

    _fields_ = [(name, ctypes.c_int64) for name in [*SHIM_FIELDS, *READ_FIELDS, "outages", "rows"]]

    def fail_read(self, number: int, error: int, times: int) -> None:
        """Counts from 1, and from now."""
        self.read_countdown, self.read_times, self.read_kind = number, times, 0
        self.read_error = error


def build_shim(folder: Path) -> Path:
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "shim.so", Path(__file__).with_name("shim.c")], check=True)
    return folder / "shim.so"


def attach(path: Path) -> Control:
    with path.open("a+b") as file:
        file.truncate(ctypes.sizeof(Control))
        return Control.from_buffer(mmap.mmap(file.fileno(), 0))
