"""Where trials run. A back end gets the trials that are due, and says when it has none left."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from rla.config import Config
from rla.sweep.driver import Job
from rla.sweep.folder import Launch
from rla.sweep.settings import Settings


class Backend(Protocol):
    """Making one checks the settings, and starts nothing."""

    #: How many trials it runs side by side.
    at_a_time: int

    def start(self, launch: Launch, jobs: Sequence[Job]) -> None: ...

    def add(self, jobs: Sequence[Job]) -> None: ...

    def close(self) -> None:
        """No more jobs will be added."""

    def wait(self, seconds: float) -> bool:
        """True once no job is left. Before `close`, it may go on waiting for more. Raises what went wrong."""


def make_backend(settings: Settings, config: Config) -> Backend:
    from rla.sweep.backends import local, ray_cluster, slurm

    kinds: dict[str, Callable[[Settings, Config], Backend]] = {
        "local": local.LocalBackend,
        "slurm": slurm.SlurmBackend,
        "ray": ray_cluster.RayBackend,
    }
    return kinds[settings.backend](settings, config)
