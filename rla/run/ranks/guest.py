"""A run that another process owns. Its manifest, archive and views are that process's to write."""

from __future__ import annotations

from typing import Any

from rla.metrics.log_folder import LogFolder
from rla.run.core import RunCore
from rla.run.reporting.description import Description, FrozenParams
from rla.run.reporting.heartbeat import ManifestKeeper
from rla.run.request import RunRequest
from rla.store import archive, params
from rla.store.manifest import Manifest
from rla.store.paths import RunPaths

RANKS_DIR = "ranks"


def rank_folder(rank: int) -> str:
    """Within each of a run's directories, where a rank's own files go."""
    return f"{RANKS_DIR}/{rank}" if rank else ""


class GuestCore(RunCore):
    def __init__(self, request: RunRequest, paths: RunPaths, manifest: Manifest, folder: LogFolder, rank: int) -> None:
        self._set_up(request, folder.recorder.clock)
        self.paths, self.folder, self.rank = paths, folder, rank
        self._open_outputs(manifest["attempt"], rank_folder(rank))
        self.params = params.overlay(params.from_json(manifest["params"]), request.params)
        self._keeper = _SilentKeeper(paths.log, manifest)
        self._keeper.beat = self._beat
        self.description = _SilentDescription(paths, request, {}, self._keeper, folder)

    def send_now(self, skip_error: bool) -> None:
        """The owner sends the run."""


class _SilentKeeper(ManifestKeeper):
    def update(self, is_last: bool = False, **entries: Any) -> None:
        if is_last:
            self._stopped.set()


class _SilentDescription(Description):
    def _change_params(self, frozen: FrozenParams) -> None:
        pass

    def write_archive(self, custom_data: archive.Packed | None = None) -> None:
        pass

    def retry(self) -> None:
        pass
