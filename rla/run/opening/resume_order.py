"""What `rla resume` tells the script that it starts, and which of the script's starts that is meant for."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import NamedTuple

from rla.config.variables import read_variable
from rla.errors import DamagedError, UsageError
from rla.run.opening.identity import Identity
from rla.run.request import RunRequest
from rla.store import batches, finder, params, reader
from rla.store.manifest import Manifest, params_at_start, read_manifest
from rla.store.paths import RunPaths, task_folder
from rla.text import notices

VARIABLE = "RLA_RESUME"


class ResumeOrder(NamedTuple):
    root: str
    task_folder: str
    day: str
    name: str
    #: The run's last attempt when the command was typed.
    attempt: int
    #: Those that were added to the command, with secrets masked.
    arguments: list[str]

    @property
    def paths(self) -> RunPaths:
        return RunPaths(Path(self.root), self.task_folder, self.day, self.name)

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(self._asdict())}

    def is_for(self, request: RunRequest, identity: Identity) -> bool:
        """A script may start several runs, skip those that are done, or draw its parameters anew."""
        manifest = read_manifest(self.paths.log)
        if manifest.get("attempt", 1) != self.attempt or not identity.has_script_of(manifest):
            return False
        keys = identity.differences(manifest)
        unexplained = [key for key in keys if not (request.is_free_to_change(key) or self._names(key))]
        if batches.is_batch(self.paths) != (batches.OVER in request.params):
            return False
        if task_folder(request.task) != self.task_folder:
            # `rla mv` gives a run another task than its script does.
            return not unexplained and not self._siblings(request.task, manifest)
        if not unexplained:
            return True
        if identity.start_number != manifest.get("identity", {}).get("start_number", 0):
            return False
        # A name may hold the time, and a number may follow from an argument. But not one that tells the jobs apart.
        siblings = self._siblings(request.task, manifest)
        own = params_at_start(manifest)
        of_job = {key for other in siblings for key in params.differences(own, params_at_start(other))}
        flat = params.flatten(own)
        astray = [key for key in unexplained if key in of_job or not (self.arguments or isinstance(flat.get(key), str))]
        if not astray:
            return True
        problem = (
            f"This start does not continue {self.paths.record_date}: {identity.describe(manifest, astray)}. "
            "Give the old values after `--`, or name the parameters in may_change=."
        )
        if not siblings:
            raise UsageError(problem)
        notices.warn(problem)
        return False

    def _names(self, key: str) -> bool:
        words = [word.lstrip("-+").partition("=")[0].replace("-", "_") for word in self.arguments]
        return any(f".{key}".endswith(f".{word.removeprefix(prefix)}") for word in words for prefix in ("", "no_"))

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
    return read_variable(VARIABLE, "rla resume", lambda entries: ResumeOrder(**entries))


def _first_command(manifest: Manifest) -> object:
    return [*manifest.get("earlier_attempts", []), manifest][0].get("command")
