"""Moves and copies that never overwrite, and never leave half a directory under its real name."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from rla.analysis.progress import with_progress
from rla.errors import StorageError
from rla.store.atomic import unique_token

Step = tuple[Path, Path]


def check_free(steps: Sequence[Step]) -> None:
    seen = set()
    for _, target in steps:
        if target in seen or os.path.lexists(target):
            raise StorageError(
                f"Nothing was changed, because {target} would be overwritten. Move or remove that first."
            )
        seen.add(target)


def move_all(steps: Sequence[Step], root: Path) -> None:
    """All or, after a failure or Ctrl-C, none."""
    done = []
    try:
        for source, target in with_progress(steps, "Moving"):
            _move(source, target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            _move(target, source)
        raise
    finally:
        for folder in sorted({path.parent for step in steps for path in step}, reverse=True):
            _prune(folder, root)


def copy_all(steps: Sequence[Step]) -> None:
    done = []
    try:
        # Backwards, so that a run's log directory, which makes it visible, comes last.
        for source, target in with_progress(steps[::-1], "Copying"):
            _copy(source, target)
            done.append(target)
    except BaseException:
        for target in done:
            delete(target)
        raise


def delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.rename(source, target)
    except OSError as error:
        # Checkpoints are often linked to another disk.
        if error.errno != errno.EXDEV:
            raise
        _copy(source, target)
        delete(source.rename(source.with_name(f".{unique_token()}")))


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    hidden = target.with_name(f".{unique_token()}")
    try:
        if source.is_dir() and not source.is_symlink():
            shutil.copytree(source, hidden, symlinks=True)
        else:
            shutil.copy2(source, hidden, follow_symlinks=False)
        os.rename(hidden, target)
    except BaseException:
        with contextlib.suppress(OSError):
            delete(hidden)
        raise


def _prune(folder: Path, root: Path) -> None:
    """Removes empty folders up to a kind's own. Today's stays: a run may be starting in it."""
    if folder.as_posix().endswith(f"{date.today():%Y/%m/%d}"):
        return
    with contextlib.suppress(OSError):
        while root in folder.parent.parents:
            folder.rmdir()
            folder = folder.parent
