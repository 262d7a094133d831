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

_STEPPED = re.compile(r"(-?[0-9]{1,19})-(.+)", re.DOTALL)


class MediaFile(NamedTuple):
    #: None for a file that the user's own code named.
    step: int | None
    #: Relative to the results folder, with forward slashes.
    name: str


def media_type(name: str | Path) -> str | None:
    return MEDIA_TYPES.get(os.path.splitext(name)[1].lower())


def list_media(results_dir: Path) -> dict[str, list[MediaFile]]:
    """Keys in order, each with its files by step. Hidden files and links to folders are passed over."""
    found: dict[str, list[MediaFile]] = {}
    for folder, _, names in os.walk(results_dir):
        parts = Path(folder).relative_to(results_dir).parts
        for name in names:
            if media_type(name) and not name.startswith("."):
                stem = os.path.splitext(name)[0]
                step, last = (int(match[1]), match[2]) if (match := _STEPPED.fullmatch(stem)) else (None, stem)
                found.setdefault("/".join([*parts, last]), []).append(MediaFile(step, "/".join([*parts, name])))
    return {key: sorted(found[key], key=lambda file: (file.step or 0, file.name)) for key in sorted(found)}
