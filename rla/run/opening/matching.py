"""Finds the stored runs that resume="auto" may continue, and the one that it nearly could."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rla.errors import StorageError, UnreadableError, did_you_mean
from rla.run.opening.identity import Identity, scripts_of
from rla.run.opening.missing_checkpoints import has_checkpoint
from rla.run.request import ALWAYS, RunRequest
from rla.store import batches, finder, liveness, params, reader
from rla.store.departures import half_moved_logs
from rla.store.lease import hidden_log
from rla.store.manifest import FINISHED, RUNNING, Manifest, read_manifest
from rla.store.paths import RunPaths, task_folder
from rla.text import notices

#: A run that differs in more parameters is another experiment, and not worth a line.
NEAR = 5


class Candidate(NamedTuple):
    paths: RunPaths
    manifest: Manifest
    has_same_script: bool
    #: The parameters that differ: those that `may_change` covers, and the others.
    changed: list[str]
    conflicts: list[str]

    @property
    def is_match(self) -> bool:
        return self.has_same_script and not self.conflicts

    @property
    def is_finished(self) -> bool:
        return bool(self.manifest["status"] == FINISHED)


class Search:
    def __init__(self, request: RunRequest, identity: Identity, parent: RunPaths | None) -> None:
        self._request, self._identity, self._parent = request, identity, parent
        self._check_may_change()
        self._refuse_half_moved()
        runs = reversed(finder.list_runs(request.root, request.task))
        #: Newest first.
        self._candidates = [found for paths in runs if (found := self._read(paths, paths.log))]

    def matches(self) -> Iterator[Candidate]:
        """Best first: unfinished and equal, unfinished, and then finished with a change that gives it more to do.

        Under "always", one that is finished and equal comes before any with a change.
        """
        matches = [found for found in self._candidates if found.is_match]
        unfinished = [found for found in matches if not found.is_finished]
        yield from (found for found in unfinished if not found.changed)
        if self._request.resume_mode == ALWAYS:
            yield from (found for found in matches if found.is_finished and not found.changed)
        yield from (found for found in unfinished if found.changed)
        # After an equal run, this start is a repetition.
        if all(found.changed for found in matches):
            yield from (found for found in matches if found.is_finished and has_checkpoint(found.paths, found.manifest))

    def near_miss(self) -> str | None:
        """One line on why this start does not continue the run that it most resembles."""
        near = [found for found in self._candidates if self._is_near(found)]
        for found in sorted(near, key=lambda found: len(found.conflicts)):
            with contextlib.suppress(OSError):
                if (status := liveness.observed_status(found.paths.log)) != RUNNING:
                    name = found.paths.record_date
                    return notices.printable(f"this is a new run. The {status} run {name} {self._why_not(found)}")
        return None

    def _is_near(self, found: Candidate) -> bool:
        if found.manifest.get("process") == liveness.this_process():
            return False  # an earlier job of this very loop
        if found.is_finished:
            return found.is_match and bool(found.changed) and not has_checkpoint(found.paths, found.manifest)
        return bool(found.conflicts) if found.has_same_script else not found.conflicts

    def _why_not(self, found: Candidate) -> str:
        if found.is_match:
            return "has no checkpoint to go on from."
        if not found.has_same_script:
            script = scripts_of(found.manifest)[0]
            own = self._identity.script
            name = script.path if own and own.name == script.name else script.name
            return f"has equal parameters, but its script is {name}. To continue it, pass its date as resume=."
        differences = self._identity.describe(found.manifest, found.conflicts)
        if batches.OVER in found.conflicts:
            return f"differs: {differences}. A batch keeps its runs, so only a fork can go on from it."
        return f"differs: {differences}. To continue such a run, use may_change= or `rla resume`."

    def _read(self, paths: RunPaths, log_dir: Path) -> Candidate | None:
        try:
            manifest = read_manifest(log_dir)
        except (FileNotFoundError, reader.PrivateError):
            return None
        except UnreadableError:
            raise  # it may be the very run to continue
        except StorageError as error:
            notices.warn(f"a run cannot be considered for resuming. {error}")
            return None
        request = self._request
        # A sweep continues its own runs, and a pruned one was stopped for good.
        if "sweep" in manifest or manifest.get("pruned") or not self._has_same_parent(manifest):
            return None
        if "imported" in manifest:
            return None
        if "batch" in manifest:
            return None  # it goes on only with the rest of its batch
        if manifest["status"] == FINISHED and not (request.may_change or request.resume_mode == ALWAYS):
            return None
        keys = self._identity.differences(manifest)
        changed = [key for key in keys if request.is_free_to_change(key)]
        conflicts = [key for key in keys if key not in changed]
        if len(conflicts) > NEAR or _has_lost_all_members(paths):
            return None
        return Candidate(paths, manifest, self._identity.has_script_of(manifest), changed, conflicts)

    def _has_same_parent(self, manifest: Manifest) -> bool:
        origin, fork_at = manifest.get("parent"), self._request.fork_at
        if self._parent is None or not origin:
            return self._parent is None and not origin
        is_same_step = not isinstance(fork_at, int) or origin.get("step") == fork_at
        return origin.get("record_date") == self._parent.record_date and is_same_step

    def _refuse_half_moved(self) -> None:
        root, task = self._request.root, task_folder(self._request.task)
        for log_dir, work in half_moved_logs(root, task):
            found = self._read(RunPaths(root, task, "", log_dir.name), log_dir)
            if found and found.is_match and (found.changed or not found.is_finished):
                raise StorageError(f"The run that this start would continue is half-moved. {work.advice}")

    def _check_may_change(self) -> None:
        """A name may also be that of a parameter which comes later, so only a likely typo is reported."""
        keys = list(params.flatten(self._identity.stored))
        for name in self._request.may_change:
            is_known = any(params.is_within(key, name) for key in keys)
            nested = [key for key in keys if key.endswith(f".{name}")]
            hint = f" Did you mean {nested[0]!r}?" if nested else did_you_mean(name, keys)
            if not is_known and hint.startswith(" Did you mean"):
                notices.warn(f"may_change names {name!r}, which is not a parameter.{hint}")


def _has_lost_all_members(paths: RunPaths) -> bool:
    """Whoever deletes all runs of a batch by hand wants new ones."""
    listed = batches.read_members(paths) if batches.is_batch(paths) and paths.day else []
    if not listed or any(reader.exists(hidden_log(member)) for member in listed):
        return False
    return not any(batches.find_members(paths))
