"""Notes in the sync state which checkpoints the remote has, and which of them this root has never held.

A start reads the note, so as not to train again what the remote has. A push reads it, so as not to prune those.
Only names are used, so that a pull of the logs alone reads no receipt.
"""

from __future__ import annotations

import math
import posixpath
import re
from collections.abc import Iterable

from rla.checkpoints.listing import COMMITTED_PREFIX, RECEIPT_SUFFIX, stem_of
from rla.sync.remote import Remote
from rla.sync.state import RemoteCheckpoints, SyncState


class Inventory:
    def __init__(self, state: SyncState, remote: Remote, is_new_here: bool) -> None:
        self._state, self._remote = state, remote
        # The sync state outlives a run that is removed from the root.
        noted = None if is_new_here else state.checkpoints
        self.known = set(noted.stems if noted else ())
        self.left_out = set(noted.left_out if noted else ())

    def find_left_out(self, at_remote: set[str], here: set[str]) -> None:
        """At the start of a pull. One that is older than a checkpoint here has most likely been pruned here."""
        newest = dict(sorted(map(name_and_step, here)))
        for stem in at_remote - here - self.known:
            name, step = name_and_step(stem)
            if step > newest.get(name, -math.inf):
                self.left_out.add(stem)

    def note(self, at_remote: set[str], here: set[str], of_no_use: Iterable[str] = ()) -> None:
        """No start is to wait for those `of_no_use`, since no pull would fetch them."""
        self.left_out &= at_remote - here
        stems = at_remote - (set(of_no_use) - here)
        remote = self._remote
        self._state.note_checkpoints(
            RemoteCheckpoints(sorted(stems), sorted(self.left_out), remote.config_file, bool(remote.ignore))
        )


def stems_in(names: Iterable[str]) -> set[str]:
    """Of the checkpoints that have a receipt among these file names. No file is read."""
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
