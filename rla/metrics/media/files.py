"""What media files are called, and keeping them in step with the history when a resume changes that."""

from __future__ import annotations

import bisect
import contextlib
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from rla.metrics.bookmark import RecordIndex
from rla.store import reader
from rla.store.atomic import TEMPORARY_SUFFIX, copy_file, make_folder, remove_leftovers
from rla.store.paths import legal_name
from rla.text import activity
from rla.text.notices import warn

SUPERSEDED_DIR = "superseded-media"
EXTENSIONS = ("png", "jpg", "jpeg", "gif", "webp", "svg", "pdf", "mp4", "webm", "bmp", "tif", "tiff", "eps")
MAX_KEY_DEPTH = 16


def split_extension(key: str, default: str) -> tuple[str, str]:
    """Only a known extension counts: `lr=0.1` has none."""
    stem, dot, extension = key.rpartition(".")
    return (stem, extension.lower()) if dot and extension.lower() in EXTENSIONS else (key, default)


def place_of(tag: str, step: int | None, extension: str, number: int = 1) -> str:
    """Relative to the results directory, and inside it whatever the key holds.

    `number` counts the files of one key and step. It goes beside the step, where no key can imitate it.
    """
    *folders, name = [_visible(part) for part in re.split(r"[/\\]", tag) if part not in ("", ".")] or ["media"]
    if len(folders) > MAX_KEY_DEPTH:
        raise ValueError(f"a key has at most {MAX_KEY_DEPTH} folders")
    if step is not None:
        name = f"{step}-{name}" if number == 1 else f"{step}~{number}-{name}"
    return "/".join([*folders, f"{name}.{extension}"])


def claim_place(results: Path, tag: str, step: int, extension: str) -> tuple[str, Path]:
    """A place that has no file, and an empty hidden file that reserves it until it is renamed to that place.

    Only one thread or process can create the hidden file, so no two get the same place.
    """

    def is_taken(number: int) -> bool:
        return reader.exists(results / place_of(tag, step, extension, number))

    number = 1
    while True:
        place = place_of(tag, step, extension, number)
        path = results / place
        claim = path.with_name(f".{path.name}{TEMPORARY_SUFFIX}")
        if _create(claim):
            with contextlib.ExitStack() as undo:
                undo.callback(claim.unlink)
                if not reader.exists(path):
                    undo.pop_all()
                    return place, claim
        number = max(number + 1, _first_free(is_taken))


def _create(path: Path) -> bool:
    """False if the file was there."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    except FileNotFoundError:
        make_folder(path.parent)
        return _create(path)
    return True


def _first_free(is_taken: Callable[[int], bool]) -> int:
    """By bisection: a program that never moves its step has all its files at one."""
    high = 1
    while is_taken(high):
        high *= 2
    return bisect.bisect_left(range(high), True, lo=high // 2 + 1, key=lambda number: not is_taken(number))


def _visible(part: str) -> str:
    return legal_name(re.sub(r"^\.+", lambda dots: "_" * len(dots[0]), part))


def follow_history(read_index: Callable[[], RecordIndex], results: Path, scratch: Path) -> None:
    """Files of superseded lines move to `scratch`, and come back if the history returns to them.

    Files that the program wrote by itself are in no line, and stay.
    """
    try:
        _follow_history(read_index, results, scratch / SUPERSEDED_DIR)
    except OSError as error:
        warn(f"{results} may still show media of superseded steps, until the next resume. {error}")


def _follow_history(read_index: Callable[[], RecordIndex], results: Path, aside: Path) -> None:
    if not (reader.exists(aside) or reader.names(results)):
        return
    remove_leftovers(results)
    index = read_index()
    current = index.current_media()
    for place in _safe({place for _, place in index.media}):
        if place not in current:
            _move(results / place, aside / place)
        elif not reader.exists(results / place):
            _move(aside / place, results / place)


def copy_history(record: Path, source: Path, results: Path) -> None:
    """For a fork: the files that its record names, out of the parent's results."""
    with activity.showing("copying the parent's media"):
        index = RecordIndex.empty().extended(record, record.stat().st_size)
        for place in _safe(index.current_media()):
            if reader.is_file(source / place):
                make_folder((results / place).parent)
                copy_file(source / place, results / place)


def _safe(places: Iterable[str]) -> list[str]:
    """A record may come from someone else, so what it names is checked again."""
    return [place for place in places if all(re.fullmatch(r"[^.\\:\0][^\\:\0]*", part) for part in place.split("/"))]


def _move(source: Path, target: Path) -> None:
    if reader.is_file(source):
        make_folder(target.parent)
        shutil.move(source, target)
