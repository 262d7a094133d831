"""Report files. Each device has one, a JSON array that each benchmark adds to. Several merge into one table."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import re
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from rla.errors import DamagedError, StorageError, UnreadableError
from rla.store import reader
from rla.store.atomic import unique_token
from rla.store.lock import locked
from rla.store.manifest import check_version, write_json
from rla.store.reader import check_collections
from rla.text import notices
from rla.text.decoding import decode_text
from rla.text.notices import Warn
from rla.text.tables import shown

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


class Result(NamedTuple):
    """One workload. `devices` has its items per second, as the mean of each device's reports."""

    name: str
    unique_id: str
    devices: dict[str, float | None]
    total: float | None
    mean: float | None


def merge_reports(paths: Iterable[Path]) -> list[Result]:
    """A folder stands for the report files in it."""
    rates: dict[tuple[str, str], dict[str, list[float]]] = {}
    versions: dict[tuple[str, str], set[str]] = {}
    for path in dict.fromkeys(file.resolve() for given in paths for file in _files_at(given)):
        for number, report in enumerate(read_reports(path), 1):
            where = f"{path}, report {number}"
            if not isinstance(report, dict) or not {"name", "unique_id", "hostname"} <= report.keys():
                raise StorageError(f"{where} lacks name, unique_id or hostname. Pass files that report() wrote.")
            check_version(report.get("format_version"), Path(where))
            name, unique_id, host = (str(report[key]).strip() for key in ("name", "unique_id", "hostname"))
            workload = (name, unique_id)
            device = f"{host}:{str(report.get('jr_id') or 0).strip()}"
            rates.setdefault(workload, {}).setdefault(device, []).extend(_rate(report, where))
            versions.setdefault(workload, set()).add(str(report.get("version")).strip())
    for (name, _), seen in versions.items():
        if len(seen) > 1:
            notices.warn(f"the reports of {shown(name)} come from {len(seen)} versions of its script.")
    return [_result(*workload, by_device) for workload, by_device in sorted(rates.items())]


def in_natural_order(devices: Iterable[str]) -> list[str]:
    return sorted(set(devices), key=lambda name: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name))


def _files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (files := sorted(file for file in path.glob("*_*.json") if not file.name.startswith("."))):
        raise StorageError(f"{path} has no file named <report>_<jr_id>.json. Pass the reports, or their folder.")
    return files


def _rate(report: dict[str, Any], where: str) -> list[float]:
    if (item := report.get("train_item")) is None:
        return []
    rate = item.get("avg") if isinstance(item, dict) else item
    if isinstance(rate, bool) or not isinstance(rate, int | float) or not 0 <= rate < 1e100:
        raise StorageError(f"{where}: train_item.avg is {rate!r:.80}. It must be a plain number, such as 1234.5.")
    return [float(rate)]


def _result(name: str, unique_id: str, by_device: dict[str, list[float]]) -> Result:
    devices = {key: statistics.fmean(by_device[key]) if by_device[key] else None for key in in_natural_order(by_device)}
    known = [rate for rate in devices.values() if rate is not None]
    return Result(name, unique_id, devices, *((math.fsum(known), statistics.fmean(known)) if known else (None, None)))
