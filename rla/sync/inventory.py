"""Notes in the ledger which checkpoints the remote has, and which of them this root has never held.

A start reads the note, so as not to train again what the remote has. A push reads it, so as not to prune those.
Only names are used, so that a pull of the logs alone reads no receipt.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from rla.sync.ledger import Ledger, RemoteCheckpoints
from rla.sync.remote import Remote
from rla.sync.stems import name_and_step


class Inventory:
    def __init__(self, ledger: Ledger, remote: Remote, is_new_here: bool) -> None:
        self._ledger, self._remote = ledger, remote
        # The ledger outlives a run that is removed from the root.
        noted = None if is_new_here else ledger.checkpoints
        self._known = set(noted.stems if noted else ())
        self.left_out = set(noted.left_out if noted else ())

    def find_left_out(self, at_remote: set[str], here: set[str]) -> None:
        """At the start of a pull. One that is older than a checkpoint here has most likely been pruned here."""
        newest = dict(sorted(map(name_and_step, here)))
        for stem in at_remote - here - self._known:
            name, step = name_and_step(stem)
            if step > newest.get(name, -math.inf):
                self.left_out.add(stem)

    def note(self, at_remote: set[str], here: set[str], of_no_use: Iterable[str] = ()) -> None:
        """No start is to wait for those `of_no_use`, since no pull would fetch them."""
        self.left_out &= at_remote - here
        stems = at_remote - (set(of_no_use) - here)
        remote = self._remote
        self._ledger.note_checkpoints(
            RemoteCheckpoints(sorted(stems), sorted(self.left_out), remote.config_file, bool(remote.ignore))
        )
