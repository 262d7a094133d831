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

    def start(self, launch: Launch, jobs: Sequence[Job]) -> None: ...

    def wait(self, seconds: float) -> bool:
        """True once all is over. Raises what went wrong."""


def make_backend(settings: Settings, config: Config) -> Backend:
    from rla.sweep.backends import local, ray_cluster, slurm

    kinds: dict[str, Callable[[Settings, Config], Backend]] = {
        "local": local.LocalBackend,
        "slurm": slurm.SlurmBackend,
        "ray": ray_cluster.RayBackend,
    }
    return kinds[settings.backend](settings, config)
