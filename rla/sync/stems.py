"""What the names in a checkpoint folder tell, without a file being read."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable

from rla.checkpoints.listing import COMMITTED_PREFIX, RECEIPT_SUFFIX, stem_of


def stems_in(names: Iterable[str]) -> set[str]:
    """Of the checkpoints that have a receipt among these file names."""
    stems = [stem_of(name) for name in names if name.endswith(RECEIPT_SUFFIX)]
    return {stem for stem in stems if stem}


def stems_under(folder: str, paths: Iterable[str]) -> set[str]:
    """Those in `folder`, with any whose files are still being moved into place."""
    committed = f"{folder}/{COMMITTED_PREFIX}"
    own = [path for path in paths if posixpath.dirname(path) == folder or path.startswith(committed)]
    return stems_in(map(posixpath.basename, own))


def name_and_step(stem: str) -> tuple[str, int]:
    """A step may be negative, and a name never ends with a hyphen."""
    name, step, _ = re.split(r"-(-?[0-9]+)$", stem)
    return name, int(step)
