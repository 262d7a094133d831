"""The reports of several devices as one table."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from rla.benchmark.files import read_reports
from rla.errors import StorageError
from rla.store.manifest import check_version
from rla.text import notices
from rla.text.tables import shown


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
            workload, device = (name, unique_id), f"{host}:{str(report.get('jr_id') or 0).strip()}"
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
