"""Reads `progress.csv` and `monitor.csv`, as their tools wrote them or as a spreadsheet saved them again."""

from __future__ import annotations

import csv
import functools
import heapq
import io
import math
import operator
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rla.errors import StorageError
from rla.importing.files import FileStart, Point, is_date, metric_key, read_at
from rla.importing.marks import Marks
from rla.metrics.history import BLOCK_BYTES
from rla.metrics.rows import STEP
from rla.metrics.values import to_value
from rla.stored.legacy import progress_csv
from rla.text.decoding import guess_encoding
from rla.text.notices import WarnOnce

#: Best first: what counts environment steps, and only then what counts epochs.
STEP_COLUMNS = (
    STEP,
    "time/total_timesteps",  # SB3
    "time/total timesteps",  # its first versions
    "misc/total_timesteps",  # baselines: PPO2
    "total_timesteps",  # A2C, ACER, ACKTR
    "TimestepsSoFar",  # PPO1, TRPO, GAIL
    "total/steps",  # DDPG
    "TotalEnvSteps",  # garage
    "expl/num steps total",  # rlkit, newest first
    "exploration/num steps total",
    "Number of env steps total",
    "global_step",
    "steps",  # baselines: DQN
    "step",
    "epoch",
    "iteration",
)
#: Seconds since the start.
_ELAPSED_COLUMNS = ("time/time_elapsed", "misc/time_elapsed", "TimeElapsed", "total/duration", "time/total (s)")
_ROWS_TO_TELL_RUNS_APART = 3
_MONITOR_COLUMNS = ("r", "l", "t")
# In a line of JSON, which a spreadsheet has cut into cells and quoted.
_T_START = re.compile(r"(?i)t_start\W+(\d+(?:[.,]\d+)?)")
_ENV_ID = re.compile(r'(?i)env_id"+: *"+([^"]+)"')


class Table:
    """A CSV file, up to where it ended when it was found."""

    step_columns: Sequence[str] = STEP_COLUMNS

    def __init__(self, path: Path) -> None:
        self.path = path
        status = path.stat()
        self.size, self.modified = status.st_size, status.st_mtime
        #: None for an empty file.
        self.header: progress_csv.Header | None = None
        self.count = 0
        #: From the start to the last row, if the file says.
        self.seconds = 0.0
        self._encoding = guess_encoding(read_at(path, 0, BLOCK_BYTES))
        self._last_line = ""

    def check(self, marks: Marks, report: Callable[[str], None]) -> None:
        """Raises if the file cannot be used."""
        first = b""
        try:
            for row in self._rows(report):
                # The same for the row that SB3 has rewritten with further columns.
                spelt = ascii(sorted((key, _canonical(value)) for key, value in row.items())).encode()
                marks.extend(zlib.crc32(spelt).to_bytes(4, "little"))
                first = first or spelt
                self.count += 1
                self.seconds = max(self.seconds, self._elapsed(row) or 0)
            if first:
                may_be_cut = not self._last_line.endswith(("\n", "\r"))
                marks.keep(self._mark(first), is_open=may_be_cut and self._is_told_without_last_row())
        finally:
            marks.drop()

    def points(self, start: float) -> Iterator[Point]:
        key_of, seconds = functools.cache(metric_key), 0.0
        for row in self._rows():
            seconds = self._elapsed(row) or seconds
            step = row.pop(STEP)
            for name, value in row.items():
                yield step, start + seconds, key_of(name), to_value(value, name)

    def _mark(self, first_row: bytes) -> bytes:
        return first_row

    def _is_told_without_last_row(self) -> bool:
        return self.count > _ROWS_TO_TELL_RUNS_APART

    def _elapsed(self, row: dict[str, Any]) -> float | None:
        return next(filter(_is_duration, map(row.get, _ELAPSED_COLUMNS)), None)

    def _rows(self, report: Callable[[str], None] = lambda text: None) -> Iterator[dict[str, Any]]:
        try:
            lines = self._lines()
            self.header = header = progress_csv.find_header(lines, self.path, self.step_columns)
            if header is None:
                return
            for row in progress_csv.rows_below(self._checked(header), lines, self.path, None, WarnOnce(report)):
                if type(row[STEP]) is not int:
                    raise StorageError(f"{self.path} has {row[STEP]} under {header.step}. Steps are whole numbers.")
                yield row
        except csv.Error as error:
            raise StorageError(f"{self.path} is not a CSV file ({error}). Restore it from a copy.") from None

    def _checked(self, header: progress_csv.Header) -> progress_csv.Header:
        return header

    def _lines(self) -> Iterator[str]:
        raw = io.BufferedReader(FileStart(self.path, self.size))
        with io.TextIOWrapper(raw, self._encoding, errors="replace", newline="") as file:
            for line in progress_csv.lines_of(file, self.path):
                self._last_line = line
                yield line


class Monitor(Table):
    """The episodes of one environment: return `r`, length `l`, and the seconds `t` since a start above the header."""

    step_columns = ("l",)

    @property
    def start(self) -> float | None:
        found = _T_START.search(self._above)
        seconds = float(found[1].replace(",", ".")) if found else 0
        return seconds if is_date(seconds) else None

    @property
    def env_id(self) -> str | None:
        found = _ENV_ID.search(self._above)
        return found[1] if found and found[1] != "None" else None

    @property
    def _above(self) -> str:
        return "".join(self.header.above) if self.header else ""

    def episodes(self, start: float) -> Iterator[tuple[float, dict[str, Any]]]:
        """Each with the time at which it ended. `start` is for a file that does not give its own."""
        start, seconds = self.start or start, 0.0
        for row in self._rows():
            seconds = self._elapsed(row) or seconds
            yield start + seconds, row

    def _mark(self, first_row: bytes) -> bytes:
        return b"%r %b" % (self.start, first_row)

    def _is_told_without_last_row(self) -> bool:
        return self.start is not None or super()._is_told_without_last_row()

    def _elapsed(self, row: dict[str, Any]) -> float | None:
        return row["t"] if _is_duration(row.get("t")) else None

    def _checked(self, header: progress_csv.Header) -> progress_csv.Header:
        keys = [key.lower() if key.lower() in _MONITOR_COLUMNS else key for key in header.keys]
        if any(keys.count(name) != 1 for name in _MONITOR_COLUMNS) or STEP in keys:
            raise StorageError(f"{self.path} needs the columns r, l and t of a monitor file. Give them those names.")
        return header._replace(keys=keys, step="l")


def is_monitor(path: Path) -> bool:
    """By its name, or for a name that says nothing by its columns."""
    name = path.name.lower()
    if name.endswith("monitor.csv") or name == "progress.csv":
        return name != "progress.csv"
    try:
        return next(Monitor(path)._rows(), None) is not None
    except StorageError:
        return False


def episode_points(monitors: Sequence[Monitor], start: float) -> Iterator[Point]:
    """As SB3 plots them: the episodes of all environments in the order of their ends, at the sum of their lengths."""
    key_of, step = functools.cache(lambda name: metric_key(f"monitor/{name}")), 0
    for wall_time, row in heapq.merge(*(each.episodes(start) for each in monitors), key=operator.itemgetter(0)):
        length = row.pop(STEP)
        step += length
        if not abs(step) < progress_csv.MAX_STEP:
            raise StorageError(f"The lengths in {monitors[0].path} add up to more than a step can be. Check column l.")
        row.pop("t", None)
        for name, value in (row | {"l": length}).items():
            yield step, wall_time, key_of(name), to_value(value, name)


def _is_duration(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e9


def _canonical(value: Any) -> Any:
    """A spreadsheet saves 2.0 as 2."""
    return int(value) if type(value) is float and math.isfinite(value) and value % 1 == 0 else value
