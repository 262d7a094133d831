"""The folder that takes a member's rows and files while it is not in the root, and gives them back."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

from rla.metrics import history
from rla.metrics.attachments import ATTACHMENT_DIR
from rla.metrics.bookmark import RecordIndex
from rla.metrics.rows import MEDIA, RESUME_AFTER, Row
from rla.run.resume import ResumeState
from rla.store import reader
from rla.store.atomic import make_folder, replacing
from rla.store.paths import RunPaths

_AWAY_DIR = "away"
_KINDS = ("results", "tmp_data", "hyperparameter")


def stand_in_folder(batch_log: Path, index: int) -> Path:
    return batch_log / _AWAY_DIR / str(index)


def hand_over(folder: Path, state: ResumeState, paths: RunPaths) -> Iterator[Row] | None:
    """Copies its files to the run, and returns its rows as of the checkpoint. None if it lacks some."""
    record = folder / history.RECORD_FILE
    start = history.offset_after(record, 0, state.record_line) if reader.exists(record) else None
    if start is None:
        return None
    last_line, _ = state.rest_of_step(history.lines(record, start))
    end = history.offset_after(record, 0, last_line) or start
    named = {place for _, place in RecordIndex.empty().extended(record, history.end_of_whole_lines(record)).media}
    superseded = named - {(row.meta or {}).get(MEDIA) for row in history.current_rows(record, end)}
    for kind in _KINDS:
        _copy_files(folder / kind, paths.directory(kind), superseded)
    _copy_files(folder / ATTACHMENT_DIR, paths.log / ATTACHMENT_DIR, set())
    return (row for row in history.current_rows(record, end) if RESUME_AFTER not in (row.meta or {}))


def _copy_files(source: Path, target: Path, left_out: set[str]) -> None:
    for file in reader.files_under(source):
        place = file.relative_to(source).as_posix()
        if place not in left_out:
            make_folder((target / place).parent)
            with file.open("rb") as original, replacing(target / place) as copy:
                shutil.copyfileobj(original, copy)
