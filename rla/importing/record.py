"""Writes points as the rows of a record, and brings a stored record up to date with a newer one."""

from __future__ import annotations

import itertools
import operator
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rla.importing.files import Point, is_date
from rla.metrics import attachments, history
from rla.metrics.history import RECORD_FILE
from rla.metrics.rows import MAX_WRITTEN_BYTES, META, RESUME_AFTER, STEP, TIMESTAMP, encode, split
from rla.metrics.views.summary_view import SummaryView
from rla.store import atomic, reader
from rla.text.notices import warn

#: A row has one wall time. Values that lie further apart count different things as steps, such as epochs and batches.
MAX_SECONDS_IN_ROW = 60.0
# Rows stay open to further values of their step for at least half as many points.
_POINTS_IN_MEMORY = 20_000


class Written(NamedTuple):
    step: int
    summary: dict[str, dict[str, Any]]
    #: The latest wall time that is a date, or 0.
    end: float


def write_record(points: Iterator[Point], folder: Path) -> Written:
    summary, end = SummaryView(), 0.0
    with (folder / RECORD_FILE).open("wb") as file:
        for batch in _rows(points, folder):
            for cells in batch:
                row = encode(cells, cells.pop(META, None))
                summary.add(row, 0)
                if len(row.line) <= MAX_WRITTEN_BYTES:
                    file.write(row.line)
                else:
                    file.writelines(each.line for each in split(row, warn))
            wall_times = sorted(map(operator.itemgetter(TIMESTAMP), batch), reverse=True)
            end = max(end, next(filter(is_date, wall_times), 0))
    return Written(summary.furthest(0), summary.as_json(), end)


def _rows(points: Iterator[Point], folder: Path) -> Iterator[list[dict[str, Any]]]:
    """In batches. A value joins the newest row of its step, unless that would put it before one of the same key."""
    older: list[dict[str, Any]] = []
    newest_of_step: dict[int, tuple[int, dict[str, Any]]] = {}
    newest_of_key: dict[str, int] = {}
    count = 0
    while True:
        rows: list[dict[str, Any]] = []
        step, first = None, count
        for step, wall_time, key, value in itertools.islice(points, _POINTS_IN_MEMORY // 2):
            if key is None:
                rows.append({STEP: step, TIMESTAMP: wall_time, META: attachments.store(folder, value)})
                continue
            number, row = newest_of_step.get(step) or (0, {})
            if number <= newest_of_key.get(key, 0) or abs(wall_time - row[TIMESTAMP]) > MAX_SECONDS_IN_ROW:
                count += 1
                number, row = newest_of_step[step] = count, {STEP: step, TIMESTAMP: wall_time}
                rows.append(row)
            row[key] = value
            newest_of_key[key] = number
        yield older
        if step is None:
            return
        older = rows
        newest_of_step = {step: entry for step, entry in newest_of_step.items() if entry[0] > first}


def update_record(log_dir: Path, newer: Path) -> bool:
    """Gives the run the history of the record in the folder `newer`. Returns whether that was another.

    The stored lines all stay, as on a resume, since sync takes a record with other lines for another run's.
    """
    for name in reader.names(newer / attachments.ATTACHMENT_DIR):
        atomic.make_folder(log_dir / attachments.ATTACHMENT_DIR)
        atomic.replace(newer / attachments.ATTACHMENT_DIR / name, log_dir / attachments.ATTACHMENT_DIR / name)
    record = log_dir / RECORD_FILE
    if not reader.exists(record):
        atomic.replace(newer / RECORD_FILE, record)
        return True
    last_kept, has_others, added = _compare(history.numbered_current_lines(record), history.lines(newer / RECORD_FILE))
    first = next(added, b"")
    if not first and not has_others:
        return False
    with atomic.replacing(record, durable=True) as file, record.open("rb") as stored:
        shutil.copyfileobj(stored, file)
        if history.end_of_whole_lines(record) < stored.tell():
            file.write(b"\n")
        if has_others:
            file.write(encode({STEP: 0, TIMESTAMP: time.time()}, {RESUME_AFTER: last_kept}).line)
        file.writelines(itertools.chain([first], added))
    return True


def _compare(stored: Iterable[tuple[int, bytes]], newer: Iterator[bytes]) -> tuple[int, bool, Iterator[bytes]]:
    """The number of the last stored line that both have, whether stored lines follow it, and the newer ones that do."""
    last_kept = 0
    for number, line in stored:
        other = next(newer, b"")
        if other != line:
            return last_kept, True, itertools.chain(filter(None, [other]), newer)
        last_kept = number
    return last_kept, False, newer
