"""A device's report file: a JSON array that each benchmark adds to."""

from __future__ import annotations

import contextlib
import itertools
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rla.errors import StorageError
from rla.notices import Warn
from rla.store.manifest import write_json

MAX_FILE_BYTES = 64 << 20
_SECONDS_UNTIL_ABANDONED = 10.0


def read_reports(path: Path) -> list[Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is over {MAX_FILE_BYTES >> 20} MB")
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data)).rstrip("\x1a \t\r\n")
        reports = json.loads(text) if text else []
    except FileNotFoundError:
        raise
    except (OSError, ValueError, RecursionError) as error:
        raise StorageError(f"Cannot read the report {path} ({error}). Mend it, or run the benchmark again.") from None
    if not isinstance(reports, list | dict):
        raise StorageError(f"{path} does not hold a JSON array of reports. Pass a file that report() wrote.")
    return reports if isinstance(reports, list) else [reports]


def add_report(path: Path, report: dict[str, Any], warn: Warn) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with _turn_at(path):
        try:
            earlier = read_reports(path)
            json.dumps(earlier, allow_nan=False)
        except FileNotFoundError:
            earlier = []
        except (StorageError, ValueError) as error:
            names = (path.with_name(f"{path.name}.damaged-{n}") for n in itertools.count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
            warn(f"{path.name} starts afresh, and what it held is kept as {kept.name}. {error}")
            earlier = []
        write_json(path, [*earlier, report], durable=True)


@contextlib.contextmanager
def _turn_at(path: Path) -> Iterator[None]:
    """Benchmarks that end together take turns. A folder is the token, since not every file system has locks."""
    token = path.with_name(f".{path.name}.rla-turn")
    deadline = time.monotonic() + _SECONDS_UNTIL_ABANDONED
    while time.monotonic() < deadline:
        try:
            token.mkdir()
            break
        except FileExistsError:
            time.sleep(0.01)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            token.rmdir()
