"""Gives a new run a record date that no other process can get."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

from rla.store import atomic, reader
from rla.store.paths import LOG, RunPaths, format_record_date, task_folder


@contextlib.contextmanager
def claim_record_date(root: Path, task: str, name_at: Callable[[datetime], str]) -> Iterator[tuple[RunPaths, Path]]:
    """Yields the run's paths and a hidden folder, which becomes its log directory when the block ends.

    Readers therefore never meet a run without its manifest.
    """
    moment = datetime.now()
    while True:
        day, _, time = format_record_date(moment).rpartition("/")
        paths = RunPaths(root, task_folder(task), day, name_at(moment))
        if hidden := _try_to_claim(paths.day_directory(LOG), time):
            break
        moment += timedelta(microseconds=1)
    try:
        yield paths, hidden
        atomic.rename(hidden, paths.log)
    except BaseException:
        shutil.rmtree(hidden, ignore_errors=True)
        raise


def _try_to_claim(day_directory: Path, time: str) -> Path | None:
    atomic.make_folder(day_directory)
    hidden = day_directory / f".{time}"
    try:
        hidden.mkdir()
    except FileExistsError:
        return None
    is_free = False
    try:
        # An earlier holder of this time has given its hidden folder the full name by now.
        is_free = not any(name.startswith(time) for name in reader.names(day_directory))
    finally:
        if not is_free:
            hidden.rmdir()
    return hidden if is_free else None
