"""A device's report file: a JSON array that each benchmark adds to."""

from __future__ import annotations

import contextlib
import itertools
import json
from pathlib import Path
from typing import Any

from rla.errors import DamagedError, UnreadableError
from rla.store import reader
from rla.store.atomic import unique_token
from rla.store.json_limits import check_collections
from rla.store.lock import locked
from rla.store.manifest import write_json
from rla.text.decoding import decode_text
from rla.text.notices import Warn

MAX_FILE_BYTES = 64 << 20
MAX_WAIT_SECONDS = 60.0


def read_reports(path: Path) -> list[Any]:
    data = reader.read_bytes(path, MAX_FILE_BYTES)
    try:
        check_collections(data)
        text = decode_text(data, "strict").rstrip("\x1a \t\r\n")
        reports = json.loads(text) if text else []
    except (ValueError, RecursionError) as error:
        raise DamagedError(f"Cannot read the report {path} ({error}). Mend it, or run the benchmark again.") from None
    if not isinstance(reports, list | dict):
        raise DamagedError(f"{path} does not hold a JSON array of reports. Pass a file that report() wrote.")
    return reports if isinstance(reports, list) else [reports]


def add_report(path: Path, report: dict[str, Any], warn: Warn) -> None:
    """Benchmarks that end together take turns. One that cannot have its turn writes a file of its own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock_file = path.with_name(f".{path.name}.lock")
    with contextlib.suppress(TimeoutError, UnreadableError), locked(lock_file, MAX_WAIT_SECONDS) as is_held:
        if is_held:
            write_json(path, [*_earlier_reports(path, warn), report], durable=True)
            return
    own = path.with_stem(f"{path.stem}-{unique_token()}")
    write_json(own, [report], durable=True)
    warn(f"{path} cannot be locked or read, so this report is in {own.name}. `rla report` on their folder reads both.")


def _earlier_reports(path: Path, warn: Warn) -> list[Any]:
    try:
        earlier = read_reports(path)
        json.dumps(earlier, allow_nan=False)
    except FileNotFoundError:
        return []
    except (DamagedError, ValueError) as error:
        names = (path.with_name(f"{path.name}.damaged-{n}") for n in itertools.count(1))
        kept = path.rename(next(name for name in names if not reader.exists(name)))
        warn(f"{path.name} starts afresh, and what it held is kept as {kept.name}. {error}")
        return []
    return earlier
