"""Links to the project's files and folders, or what stands in for them where no symbolic link can be made.

Windows lets few users make them, and some file systems have none. A junction or a hard link needs no right.
"""

from __future__ import annotations

import contextlib
import filecmp
import os
import shutil
import stat
import sys
from pathlib import Path

from rla.store.paths import ARCHIVE, LOG

# FAT rounds a file's time.
_SAME_TIME_SECONDS = 2


def make_link(link: Path, target: Path) -> None:
    """Does nothing if something is there already."""
    try:
        link.symlink_to(target, os.path.isdir(target))
    except FileExistsError:
        pass
    except OSError:
        if not os.path.lexists(link) and os.path.exists(target):
            _stand_in(link, target)


def remove_link(link: Path, target: Path) -> None:
    """Of a copy, what the trial wrote or changed stays. Raises OSError."""
    if _is_link(link):
        link.unlink()
    else:
        _remove_copy(link, target)


def _remove_copy(copy: Path, target: Path) -> None:
    found, original = copy.lstat(), target.stat()
    if stat.S_ISDIR(found.st_mode) and not _is_link(copy):
        for name in os.listdir(copy):
            with contextlib.suppress(OSError):
                _remove_copy(copy / name, target / name)
    elif abs(found.st_mtime - original.st_mtime) <= _SAME_TIME_SECONDS and filecmp.cmp(copy, target):
        copy.unlink()


def _is_link(path: Path) -> bool:
    """Also for a junction, which `is_symlink` denies."""
    try:
        os.readlink(path)
    except (OSError, ValueError):
        return False
    return True


def _stand_in(link: Path, target: Path) -> None:
    if target.is_dir() and _make_junction(link, target):
        return
    # Whole or not at all, since the next attempt takes what it finds.
    staging = link.with_name(f".{link.name}.part")
    if staging.is_dir():
        shutil.rmtree(staging)
    staging.unlink(missing_ok=True)
    _mirror(staging, target, ())
    if staging.exists():
        staging.rename(link)


def _make_junction(link: Path, target: Path) -> bool:
    """Junctions cannot lead to a network drive."""
    if sys.platform == "win32":
        import _winapi

        with contextlib.suppress(OSError):
            _winapi.CreateJunction(str(target), str(link))
        if link.is_dir() and _is_link(link):
            return True
        with contextlib.suppress(FileNotFoundError):
            link.rmdir()
    return False


def _mirror(copy: Path, target: Path, above: tuple[Path, ...]) -> None:
    """`above` has the folders that are being mirrored, to which a link of the user's may lead back."""
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return
    if stat.S_ISREG(mode):
        try:
            os.link(target.resolve(), copy)
        except OSError:
            shutil.copy2(target, copy)
    elif stat.S_ISDIR(mode) and target.resolve() not in above:
        names = set(os.listdir(target))
        # A data root holds this very copy. The others are large, and no script's data.
        if {LOG, ARCHIVE} <= names or names & {"pyvenv.cfg", "conda-meta"} or target.name == ".git":
            return
        copy.mkdir()
        for name in names:
            _mirror(copy / name, target / name, (*above, target.resolve()))
