"""The images and videos in a run's results folder, by key and step."""

from __future__ import annotations

import os
import re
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
    """Keys in order, each with its files by step. Hidden files and links to folders are passed over."""
    found: dict[str, list[MediaFile]] = {}
    for folder, _, names in os.walk(results_dir):
        parts = Path(folder).relative_to(results_dir).parts
        for name in names:
            if media_type(name) and not name.startswith("."):
                key, file = _described(parts, name)
                found.setdefault(key, []).append(file)
    return {key: sorted(found[key], key=lambda file: (file.step or 0, file.number, file.name)) for key in sorted(found)}


def _described(folders: tuple[str, ...], name: str) -> tuple[str, MediaFile]:
    stem, place = os.path.splitext(name)[0], "/".join([*folders, name])
    if match := _STEPPED.fullmatch(stem):
        return "/".join([*folders, match[3]]), MediaFile(int(match[1]), place, int(match[2] or 1))
    return "/".join([*folders, stem]), MediaFile(None, place)
