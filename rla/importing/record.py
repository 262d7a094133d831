"""Writes points as the rows of a record, and brings a stored record up to date with a newer one."""

from __future__ import annotations

import collections
import itertools
import operator
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from rla.importing.files import Point, is_date
from rla.metrics import attachments, history
from rla.metrics.history import RECORD_FILE
from rla.metrics.rows import MAX_WRITTEN_BYTES, META, RESUME_AFTER, STEP, TIMESTAMP, Row, encode, split
from rla.metrics.views.summary_view import SummaryView
from rla.store import atomic, reader
from rla.text.notices import warn

#: A row has one wall time. Values that lie further apart count different things as steps, such as epochs and batches.
MAX_SECONDS_IN_ROW = 60.0
# Rows stay open to further values of their step for at least half as many points.
_POINTS_IN_MEMORY = 20_000
_ROWS_AT_ONCE = 128


#: Its number, counted from 1, its wall time and its cells.
_OpenRow = tuple[int, float, dict[str, Any]]
_NO_ROW: _OpenRow = (0, 0.0, {})


class Written(NamedTuple):
    step: int
    summary: dict[str, dict[str, Any]]
    #: The latest wall time that is a date, or 0.
    end: float


def write_record(points: Iterator[Point], folder: Path) -> Written:
    summary, end = SummaryView(), 0.0
    with (folder / RECORD_FILE).open("wb") as file:
        for batch in _rows(points, folder):
            file.writelines(_lines(batch))
            for cells in batch:
                summary.add(Row(cells, None, b"", False), 0)
            wall_times = sorted(map(operator.itemgetter(TIMESTAMP), batch), reverse=True)
            end = max(end, next(filter(is_date, wall_times), 0))
    return Written(summary.furthest(0), summary.as_json(), end)


def _lines(batch: list[dict[str, Any]]) -> Iterator[bytes]:
    """Takes the meta entries out of the rows."""
    for start in range(0, len(batch), _ROWS_AT_ONCE):
        rows = batch[start : start + _ROWS_AT_ONCE]
        text = orjson.dumps(rows)
        # Rows of finite numbers are stored as orjson spells them. With one brace each, they are easy to part.
        is_plain = text.count(b"{") == len(rows) and b":null" not in text and b':"' not in text
        if is_plain and len(text) <= MAX_WRITTEN_BYTES:
            yield text[1:-1].replace(b"},{", b"}\n{") + b"\n"
        else:
            yield from (row.line for cells in rows for row in split(encode(cells, cells.pop(META, None)), warn))


def _rows(points: Iterator[Point], folder: Path) -> Iterator[list[dict[str, Any]]]:
    """In batches. A value joins the newest row of its step, unless that would put it before one of the same key."""
    older: list[dict[str, Any]] = []
    newest_of_step: dict[int, _OpenRow] = {}
    newest_of_key: dict[str, int] = collections.defaultdict(int)
    count = 0
    while True:
        rows: list[dict[str, Any]] = []
        step = row_step = None
        first = count
        for step, wall_time, key, value in itertools.islice(points, _POINTS_IN_MEMORY // 2):
            if key is None:
                rows.append({STEP: step, TIMESTAMP: wall_time, META: attachments.store(folder, value)})
                continue
            if step != row_step:
                row_step = step
                number, row_time, row = newest_of_step.get(step, _NO_ROW)
            if number <= newest_of_key[key] or not -MAX_SECONDS_IN_ROW <= wall_time - row_time <= MAX_SECONDS_IN_ROW:
                count += 1
                number, row_time, row = newest_of_step[step] = count, wall_time, {STEP: step, TIMESTAMP: wall_time}
                rows.append(row)
            row[key] = value
            newest_of_key[key] = number
        yield older
        if step is None:
            return
        older = rows
        newest_of_step = {step: entry for step, entry in newest_of_step.items() if entry[0] > first}


def update_record(log_dir: Path, newer: Path) -> None:
    """Gives the run the history of the record in the folder `newer`.

    The stored lines all stay, as on a resume, since sync takes a record with other lines for another run's.
    """
    for name in reader.names(newer / attachments.ATTACHMENT_DIR):
        atomic.make_folder(log_dir / attachments.ATTACHMENT_DIR)
        atomic.replace(newer / attachments.ATTACHMENT_DIR / name, log_dir / attachments.ATTACHMENT_DIR / name)
    record = log_dir / RECORD_FILE
    if not reader.exists(record):
        atomic.replace(newer / RECORD_FILE, record)
        return
    last_kept, has_others, added = _compare(history.numbered_current_lines(record), history.lines(newer / RECORD_FILE))
    first = next(added, b"")
    if not first and not has_others:
        return
    with atomic.replacing(record, durable=True) as file, record.open("rb") as stored:
        shutil.copyfileobj(stored, file)
        if history.end_of_whole_lines(record) < stored.tell():
            file.write(b"\n")
        if has_others:
            file.write(encode({STEP: 0, TIMESTAMP: time.time()}, {RESUME_AFTER: last_kept}).line)
        file.writelines(itertools.chain([first], added))


def _compare(stored: Iterable[tuple[int, bytes]], newer: Iterator[bytes]) -> tuple[int, bool, Iterator[bytes]]:
    """The number of the last stored line that both have, whether stored lines follow it, and the newer ones that do."""
    last_kept = 0
    for number, line in stored:
        other = next(newer, b"")
        if other != line:
            return last_kept, True, itertools.chain(filter(None, [other]), newer)
        last_kept = number
    return last_kept, False, newer
