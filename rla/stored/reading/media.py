"""The images and videos in a run's results folder, by key and step."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

MEDIA_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".bmp": "image/bmp",
    ".svg": "image/svg+xml",
    ".tif": "image/tiff",
    ".tiff": "image/tiff",
    ".eps": "application/postscript",
    ".pdf": "application/pdf",
    ".mp4": "video/mp4",
    ".webm": "video/webm",
}
#: No browser shows these within a page that runs nothing.
DOWNLOAD_TYPES = ("image/tiff", "application/postscript", "application/pdf")

_STEPPED = re.compile(r"(-?[0-9]{1,19})(?:~([0-9]{1,19}))?-(.+)", re.DOTALL)
_YEAR, _MONTH, _DAY = "20(1[5-9]|[2-9][0-9])", "(0[1-9]|1[0-2])", "(0[1-9]|[12][0-9]|3[01])"
#: As 2026-12-26, 2026-12, 20261226, 26-12-2026 or 12-26-2026 start a name.
_DATED = re.compile(rf"({_YEAR}-{_MONTH}|{_YEAR}{_MONTH}{_DAY}([0-9]{{4}}|[0-9]{{6}})?|{_DAY}-{_DAY}-{_YEAR})(?![0-9])")


class MediaFile(NamedTuple):
    #: None for a file that the user's own code named.
    step: int | None
    #: Relative to the results folder, with forward slashes.
    name: str
    #: Counts the files of one key and step, from 1.
    number: int = 1


def media_type(name: str | Path) -> str | None:
    return MEDIA_TYPES.get(os.path.splitext(name)[1].lower())


def list_media(results_dir: Path) -> dict[str, list[MediaFile]]:
    """Keys in order, each with its files by step. Hidden files and links to folders are passed over.

    A key with files of several types, such as an image and a video, is listed once for each, with the extension.
    """
    by_series: dict[str, list[MediaFile]] = {}
    for file in _with_steps(_names(results_dir)):
        by_series.setdefault(series_of(file), []).append(file)
    types_of = Counter(os.path.splitext(series)[0] for series in by_series)
    found = {}
    for series, files in by_series.items():
        key = os.path.splitext(series)[0]
        is_enough = types_of[key] == 1 and key not in by_series
        found[key if is_enough else series] = sorted(files, key=lambda file: (file.step or 0, file.number, file.name))
    return dict(sorted(found.items()))


def series_of(file: MediaFile) -> str:
    """Its name without the step, which the files of one key and type share."""
    folder, slash, name = file.name.rpartition("/")
    stem, extension = os.path.splitext(name)
    match = _STEPPED.fullmatch(stem)
    if match and file.step is not None:
        stem = match[3]
    return folder + slash + stem + extension.lower()


def _names(results_dir: Path) -> list[str]:
    return [
        Path(folder, name).relative_to(results_dir).as_posix()
        for folder, _, names in os.walk(results_dir)
        for name in names
        if media_type(name) and not name.startswith(".")
    ]


def _with_steps(names: list[str]) -> list[MediaFile]:
    """What reads as a date is a step only if its key has other steps, as 20,260,101 may follow 20,000,000."""
    files = list(map(_described, names))
    dated = {file for file in files if _DATED.match(file.name.rpartition("/")[2])}
    stepped = {series_of(file) for file in files if file.step is not None and file not in dated}
    return [MediaFile(None, file.name) if file in dated and series_of(file) not in stepped else file for file in files]


def _described(name: str) -> MediaFile:
    if match := _STEPPED.fullmatch(os.path.splitext(name.rpartition("/")[2])[0]):
        return MediaFile(int(match[1]), name, int(match[2] or 1))
    return MediaFile(None, name)
