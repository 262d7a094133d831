"""Moves and copies that overwrite nothing, and that go on from wherever a kill left them.

Every directory is first hidden, then carried over, then given its name. Log directories are hidden first and named
last, so a run that can be seen is whole. The names alone tell how far a move got, in either direction:

    the real name or the hidden name    whole
    the hidden name with `.scrap`       half copied or half deleted, and never the only copy
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path
from typing import TypeVar

from rla.analysis.progress import with_progress
from rla.errors import StorageError, UnreadableError
from rla.store import atomic, reader
from rla.store.departures import hidden_name

Step = tuple[Path, Path]

T = TypeVar("T")


class Transfer:
    """`steps` has each run's log directory before its other parts. `entry` makes the hidden names."""

    def __init__(self, steps: Sequence[Step], entry: str) -> None:
        self._steps, self._entry = steps, entry

    def check(self) -> None:
        """Raises unless each part can be found, and has room where it goes."""
        waiting = []
        for source, target in self._steps:
            if self._is_hidden(source, target) or reader.exists(source):
                waiting.append((source, target))
            elif not reader.exists(target):
                raise StorageError(
                    f"Nothing was changed, because {source} was moved or removed again since. Restore the later entry "
                    "first: see `rla trash`. If its disk is away, mount it. If it is lost, put an empty folder there."
                )
        check_free(waiting)

    def hide(self) -> list[Step]:
        """The first half of a move. Returns the real and the hidden name of each part that was not hidden before."""
        renamed = []
        for source, target in self._steps:
            if not self._is_hidden(source, target) and not reader.exists(target):
                atomic.rename(source, self._hidden(source))
                renamed.append((source, self._hidden(source)))
        return renamed

    def carry_over(self) -> None:
        for source, target in with_progress(self._steps, "Moving"):
            _carry(self._hidden(source), self._hidden(target))
        self._reveal()

    def copy(self) -> None:
        if not self._is_copied():
            check_free(self._steps)
            # All anew: the originals may have changed since a kill.
            self._discard_copies()
            for source, target in with_progress(self._steps, "Copying"):
                _copy_whole(source, self._hidden(target))
        self._reveal()

    def cancel_copy(self) -> None:
        """Copies that can be seen may be in use, so from the first of those on the copying is completed instead."""
        if self._is_copied():
            self._reveal()
        else:
            self._discard_copies()

    def undo_copy(self) -> None:
        """For copies that nothing can have used yet."""
        for _, target in self._steps:
            if reader.exists(target) and not reader.exists(self._hidden(target)):
                atomic.rename(target, self._hidden(target))
        self._discard_copies()

    def prune(self, root: Path) -> None:
        """Removes the folders left empty, up to a kind's own. Today's stays: a run may be starting in it."""
        today = f"{date.today():%Y/%m/%d}"
        for folder in sorted({path.parent for step in self._steps for path in step}, reverse=True):
            if folder.as_posix().endswith(today):
                continue
            with contextlib.suppress(OSError):
                while root in folder.parent.parents:
                    with contextlib.suppress(FileNotFoundError):
                        folder.rmdir()
                    folder = folder.parent

    def _hidden(self, path: Path) -> Path:
        return hidden_name(path, self._entry)

    def _is_hidden(self, source: Path, target: Path) -> bool:
        return reader.exists(self._hidden(source)) or reader.exists(self._hidden(target))

    def _is_copied(self) -> bool:
        """Each copy is there under one of its names, and some have their real one."""
        names = [(reader.exists(target), reader.exists(self._hidden(target))) for _, target in self._steps]
        return all(real != hidden for real, hidden in names) and any(real for real, _ in names)

    def _discard_copies(self) -> None:
        for _, target in self._steps:
            _discard(self._hidden(target))

    def _reveal(self) -> None:
        for _, target in reversed(self._steps):
            if not reader.exists(self._hidden(target)):
                continue
            if reader.exists(target):
                raise StorageError(f"{target} has appeared meanwhile, and would be overwritten. Move that away.")
            atomic.rename(self._hidden(target), target)


def check_free(steps: Sequence[Step]) -> None:
    seen = set()
    for _, target in steps:
        if target in seen or reader.exists(target):
            raise StorageError(
                f"Nothing was changed, because {target} would be overwritten. Move or remove that first."
            )
        seen.add(target)


def attempt(verb: str, path: Path, call: Callable[[], T]) -> T:
    """`reader.retried`, for a call that also writes, so that the fault may be on either side."""
    try:
        return reader.retried(path, call)
    except UnreadableError as error:
        cause = error.__cause__
        raise StorageError(
            f"Cannot {verb} {path} ({getattr(cause, 'strerror', None) or cause}). "
            "Check the file system, the permissions and the free space, then try again."
        ) from cause


def delete(path: Path) -> None:
    found = reader.status(path, follow_links=False)
    if found is None:
        return
    if stat.S_ISDIR(found.st_mode):
        attempt("delete", path, lambda: shutil.rmtree(path))
    else:
        path.unlink(missing_ok=True)


def replace_with_copy(source: Path, target: Path) -> None:
    """Of one file. The target is the old or the new at every instant."""
    temporary = target.with_name(f".{target.name}{atomic.TEMPORARY_SUFFIX}")
    make_parent(target)
    _copy_file(source, temporary)
    atomic.replace(temporary, target)
    atomic.sync_directory(target.parent)


def make_parent(path: Path) -> None:
    attempt("create", path.parent, lambda: atomic.make_folder(path.parent))


def _scrap(hidden: Path) -> Path:
    return hidden.with_name(f"{hidden.name}.scrap")


def _carry(source: Path, target: Path) -> None:
    """Between two hidden names."""
    if reader.exists(source) and not reader.exists(target):
        make_parent(target)
        try:
            atomic.rename(source, target)
        except OSError as error:
            # Checkpoints are often linked to another disk.
            if error.errno != errno.EXDEV:
                raise
            _copy_whole(source, target)
    if reader.exists(target):
        _discard(source)
        delete(_scrap(target))


def _discard(hidden: Path) -> None:
    delete(_scrap(hidden))
    if reader.exists(hidden):
        atomic.rename(hidden, _scrap(hidden))
        delete(_scrap(hidden))


def _copy_whole(source: Path, hidden: Path) -> None:
    make_parent(hidden)
    delete(_scrap(hidden))
    _copy_tree(source, _scrap(hidden))
    atomic.rename(_scrap(hidden), hidden)
    atomic.sync_directory(hidden.parent)


def _copy_tree(source: Path, target: Path) -> None:
    """Not `shutil.copytree`, which neither tries a read again nor makes the copy outlast a power cut."""
    mode = reader.retried(source, lambda: os.lstat(source)).st_mode
    if stat.S_ISLNK(mode):
        os.symlink(reader.retried(source, lambda: os.readlink(source)), target)
    elif stat.S_ISDIR(mode):
        target.mkdir()
        for name in reader.retried(source, lambda: os.listdir(source)):
            _copy_tree(source / name, target / name)
        atomic.sync_directory(target)
        attempt("copy", source, lambda: shutil.copystat(source, target))
    else:
        _copy_file(source, target)


def _copy_file(source: Path, target: Path) -> None:
    def copy() -> None:
        target.unlink(missing_ok=True)
        shutil.copyfile(source, target)
        atomic.sync_file(target)
        shutil.copystat(source, target)

    attempt("copy", source, copy)
