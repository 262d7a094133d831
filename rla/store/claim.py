"""Gives a new run a record date that no other run of its task has."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

from rla.store.names import format_record_date, task_folder
from rla.store.paths import LOG, RunPaths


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
        os.rename(hidden, paths.log)
    except BaseException:
        shutil.rmtree(hidden, ignore_errors=True)
        raise


def _try_to_claim(day_directory: Path, time: str) -> Path | None:
    day_directory.mkdir(parents=True, exist_ok=True)
    hidden = day_directory / f".{time}"
    try:
        hidden.mkdir()
    except FileExistsError:
        return None
    # An earlier holder of this time has given its hidden folder the full name by now.
    if any(name.startswith(time) for name in os.listdir(day_directory)):
        hidden.rmdir()
        return None
    return hidden
