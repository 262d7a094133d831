"""Moves a trial's runs through the sync remote, between machines that share no file system."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rla.config import Config
from rla.store.assignment import RunLink
from rla.store.paths import LOG
from rla.sync.link import Link
from rla.sync.mirror import mirror_run
from rla.sync.progress import SyncProgress
from rla.sync.remote import Remote, remote_of
from rla.text import notices


class Carrier(NamedTuple):
    remote: Remote
    interval: float

    @classmethod
    def of(cls, config: Config) -> Carrier | None:
        setting = config.values["REMOTE_SETTING"]
        if not setting["remote_data_root"]:
            return None
        remote = remote_of(config)
        # A plain str, because a Secret pickles as its mask.
        password = "".join(remote.password) if remote.password else None
        kinds = list({*remote.kinds, LOG, "checkpoint"})
        return cls(remote._replace(password=password, kinds=kinds), setting["interval_seconds"])

    def carry(self, root: Path, links: Sequence[RunLink], is_push: bool) -> None:
        """A run that the sending side lacks is passed over. Raises SyncError."""
        if not links:
            return
        with Link(root, self.remote, is_push) as link:
            for run in links:
                mirror_run(link, run.paths(root), SyncProgress(notices.warn))
