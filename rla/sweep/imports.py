"""Finds where an editable install would lead a trial's imports back to the live project."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from pathlib import Path
from urllib.parse import urlparse


def import_paths(project: Path) -> list[str]:
    """Relative to the project."""
    from urllib.request import url2pathname

    folders = [Path(os.path.realpath(entry)) for entry in sys.path[1:] if entry]
    for receipt in [file for folder in folders for file in folder.glob("*.dist-info/direct_url.json")]:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            if (origin := json.loads(receipt.read_bytes()))["dir_info"]["editable"]:
                top = Path(os.path.realpath(url2pathname(urlparse(origin["url"]).path)))
                folders.append(top / "src" if (top / "src").is_dir() else top)
    inside = [folder for folder in folders if folder.is_relative_to(project) and not folder.is_relative_to(sys.prefix)]
    return list(dict.fromkeys(folder.relative_to(project).as_posix() for folder in inside))
