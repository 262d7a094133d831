"""What either front door asks for when it starts a run, and what it gets to open."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from rla.checkpoints.listing import Checkpoint
from rla.config import Config
from rla.run.observers import Observer
from rla.snapshot.selection import SourceOptions
from rla.store.lease import RunLease
from rla.store.params import is_within
from rla.store.paths import RunPaths
from rla.stored.run import StoredRun

AUTO, ALWAYS = "auto", "always"

RunReference = str | datetime | StoredRun


class RunRequest(NamedTuple):
    task: str
    params: Mapping[str, Any]
    root: Path
    config: Config
    name_by: Sequence[str]
    source: SourceOptions
    resume: RunReference | None = None
    fork: RunReference | None = None
    fork_at: str | int = "latest"
    ranks: str | None = None
    observers: tuple[Observer, ...] = ()
    #: Whether large arrays are stored in chunks. By default, under `track_variables` and for SB3's replay buffer.
    incremental: bool | None = None
    is_master_node: bool = False
    #: Dotted keys, each with all that is nested in it.
    may_change: tuple[str, ...] = ()
    is_singleton: bool = False
    #: What a dataclass of parameters holds beside its fields.
    unstored: Mapping[str, Any] | None = None
    #: What the console calls a batch.
    batch_title: str | None = None
    #: Labels for people. They play no part in finding the run to resume.
    name: str | None = None
    tags: tuple[str, ...] = ()
    #: rla opens the run for a script that logs to other libraries. Its earlier rows stay when it is started again.
    is_captured: bool = False

    @property
    def title(self) -> str:
        return self.batch_title or self.task

    @property
    def resume_mode(self) -> str | None:
        """AUTO or ALWAYS, if rla is to find the run itself."""
        mode = self.resume.strip().lower() if isinstance(self.resume, str) else None
        return mode if mode in (AUTO, ALWAYS) else None

    @property
    def sends(self) -> bool:
        return bool(self.config.values["SEND_LOG_FILE"]) and not self.is_master_node

    def is_free_to_change(self, key: str) -> bool:
        return any(is_within(key, free) for free in self.may_change)


class Opening(NamedTuple):
    paths: RunPaths
    lease: RunLease
    params: dict[str, Any]
    #: Where this process logs, and to which views.
    log_dir: Path
    views: Collection[str]
    #: The directories may already hold rows and checkpoints.
    has_history: bool = True
    #: For the log, once it is open.
    remark: str | None = None
    rank: int = 0
    #: The one that rank 0 goes on from.
    checkpoint: Checkpoint | None = None
    #: The start only passes through a finished run. It logs to a scratch folder, and changes none of the run's files.
    is_finished: bool = False
    is_worker: bool = False

    def remove_scratch(self) -> None:
        if self.is_finished and not self.is_worker:
            shutil.rmtree(self.log_dir, ignore_errors=True)


def as_keys(keys: str | Iterable[str] | None) -> list[str]:
    return [keys] if isinstance(keys, str) else list(dict.fromkeys(map(str, keys or ())))
