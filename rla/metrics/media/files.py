"""What media files are called, and keeping them in step with the history when a resume changes that."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from rla.metrics import history
from rla.metrics.rows import decode
from rla.store.atomic import remove_leftovers
from rla.store.names import legal_name

#: In a line's meta entry: the file's place in the results directory.
MEDIA = "media"
SUPERSEDED_DIR = "superseded-media"
EXTENSIONS = ("png", "jpg", "jpeg", "gif", "webp", "svg", "pdf", "mp4", "webm", "bmp", "tif", "tiff", "eps")
MAX_KEY_DEPTH = 16

_MARKER = f'"{MEDIA}":'.encode()


def split_extension(key: str, default: str) -> tuple[str, str]:
    """Only a known extension counts: `lr=0.1` has none."""
    stem, dot, extension = key.rpartition(".")
    return (stem, extension.lower()) if dot and extension.lower() in EXTENSIONS else (key, default)


def place_of(tag: str, step: int | None, extension: str) -> str:
    """Relative to the results directory, and inside it whatever the key holds."""
    *folders, name = [_visible(part) for part in re.split(r"[/\\]", tag) if part not in ("", ".")] or ["media"]
    if len(folders) > MAX_KEY_DEPTH:
        raise ValueError(f"a key has at most {MAX_KEY_DEPTH} folders")
    return "/".join([*folders, f"{'' if step is None else f'{step}-'}{name}.{extension}"])


def _visible(part: str) -> str:
    return legal_name(re.sub(r"^\.+", lambda dots: "_" * len(dots[0]), part))


def follow_history(record: Path, results: Path, scratch: Path) -> None:
    """Files of superseded lines move to `scratch`, and come back if the history returns to them.

    Files that the program wrote by itself are in no line, and stay.
    """
    aside = scratch / SUPERSEDED_DIR
    if not (aside.exists() or any(results.glob("*"))):
        return
    remove_leftovers(results)
    if not (ever := _places(history.lines(record))):
        return
    current = _places(history.current_lines(record))
    for place in ever:
        if place not in current:
            _move(results / place, aside / place)
        elif not (results / place).exists():
            _move(aside / place, results / place)


def copy_history(record: Path, source: Path, results: Path) -> None:
    """For a fork: the files that its record names, out of the parent's results."""
    for place in _places(history.current_lines(record)):
        if (source / place).is_file():
            (results / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / place, results / place)


def _places(lines: Iterable[bytes]) -> set[str]:
    rows = (decode(line) for line in lines if _MARKER in line)
    named = (row.meta.get(MEDIA) for row in rows if row and row.meta)
    # A record may come from someone else, so what it names is checked again.
    return {
        place
        for place in named
        if isinstance(place, str) and all(re.fullmatch(r"[^.\\:\0][^\\:\0]*", part) for part in place.split("/"))
    }


def _move(source: Path, target: Path) -> None:
    with contextlib.suppress(OSError):
        if source.is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, target)
