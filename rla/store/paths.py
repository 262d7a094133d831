"""The directory layout of a data root."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from rla.config import KINDS, hydra
from rla.errors import ConfigError
from rla.store.atomic import make_folder
from rla.store.names import TIME_LENGTH, task_folder

DEFAULT_ROOT = "runs"
LOG = "log"
ARCHIVE = "archive_tester"
RANKS_DIR = "ranks"
RUN_DIRECTORY_KINDS = tuple(kind for kind in KINDS if kind != ARCHIVE)

PathLike = str | os.PathLike[str]


def absolute(path: PathLike) -> Path:
    """Fixed now, so that a later `chdir` does not move the run."""
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"Expected a path, not {path!r}.")
    return Path(hydra.full_path(path))


def rank_folder(rank: int) -> str:
    """Within each of a run's directories, where a rank's own files go."""
    return f"{RANKS_DIR}/{rank}" if rank else ""


class RunPaths(NamedTuple):
    root: Path
    task_folder: str
    day: str
    name: str

    @property
    def record_date(self) -> str:
        return f"{self.day}/{self.name[:TIME_LENGTH]}"

    def task_name(self, recorded: object) -> str:
        """The name as the user spelt it, unless the run has since been moved to another task's folder."""
        is_same = isinstance(recorded, str) and task_folder(recorded) == self.task_folder
        return str(recorded) if is_same else self.task_folder

    def day_directory(self, kind: str) -> Path:
        return self.root.joinpath(kind, self.task_folder, self.day)

    def directory(self, kind: str) -> Path:
        return self.root.joinpath(kind, self.task_folder, self.day, self.name)

    @property
    def log(self) -> Path:
        return self.directory(LOG)

    @property
    def code(self) -> Path:
        return self.directory("code")

    @property
    def checkpoint(self) -> Path:
        return self.directory("checkpoint")

    @property
    def archive(self) -> Path:
        return self.root.joinpath(ARCHIVE, self.task_folder, self.day, f"{self.name}.pkl")

    def create(self) -> None:
        for kind in RUN_DIRECTORY_KINDS:
            make_folder(self.directory(kind))
        make_folder(self.archive.parent)
