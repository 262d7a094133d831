"""What `rla resume` tells the script that it starts, and which of the script's starts that is meant for."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from rla.errors import ConfigError, DamagedError
from rla.run.origins.identity import Identity
from rla.store import finder, reader
from rla.store.manifest import Manifest, read_manifest
from rla.store.names import task_folder
from rla.store.paths import RunPaths

VARIABLE = "RLA_RESUME"


class ResumeOrder(NamedTuple):
    root: str
    task_folder: str
    day: str
    name: str
    #: The run's last attempt when the command was typed.
    attempt: int
    #: Arguments were added, so a change of parameters is meant.
    has_arguments: bool

    @property
    def paths(self) -> RunPaths:
        return RunPaths(Path(self.root), self.task_folder, self.day, self.name)

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(self._asdict())}

    def is_for(self, task: str, identity: Identity) -> bool:
        """A script may start several runs, and more scripts."""
        manifest = read_manifest(self.paths.log)
        if manifest.get("attempt", 1) != self.attempt or not identity.has_script_of(manifest):
            return False
        # `rla mv` gives a run another task than its script does.
        if task_folder(task) != self.task_folder and (identity.differences(manifest) or self._siblings(task, manifest)):
            return False
        if not identity.differences(manifest):
            return True
        is_same_place = identity.start_number == manifest.get("identity", {}).get("start_number", 0)
        return is_same_place and not any(not identity.differences(other) for other in self._siblings(task, manifest))

    def _siblings(self, task: str, manifest: Manifest) -> list[Manifest]:
        """The other runs of the same command."""
        found = []
        for paths in finder.list_runs(Path(self.root), task):
            with contextlib.suppress(FileNotFoundError, DamagedError, reader.PrivateError):
                other = read_manifest(paths.log)
                if paths != self.paths and _first_command(other) == _first_command(manifest):
                    found.append(other)
        return found


def current_order() -> ResumeOrder | None:
    if not (text := os.environ.get(VARIABLE)):
        return None
    try:
        return ResumeOrder(**json.loads(text))
    except (ValueError, TypeError):
        raise ConfigError(f"The variable {VARIABLE} is not as `rla resume` sets it. Unset it.") from None


def _first_command(manifest: Manifest) -> object:
    return [*manifest.get("earlier_attempts", []), manifest][0].get("command")
