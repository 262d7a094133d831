"""Inside a sweep's trial: finds the run that an earlier attempt opened for the same purpose."""

from __future__ import annotations

import itertools
import json
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from rla.checkpoints.listing import scan
from rla.errors import DamagedError, RunIsLiveError
from rla.run.opening.identity import Identity, scripts_of
from rla.run.opening.missing_checkpoints import require_checkpoint
from rla.run.request import RunRequest
from rla.store import liveness, reader
from rla.store.assignment import Assignment, RunLink, read_links
from rla.store.atomic import unique_token
from rla.store.lease import RunLease, amend_manifest, take_over
from rla.store.manifest import (
    CRASHED,
    FINISHED,
    RUNNING,
    Manifest,
    read_manifest,
)
from rla.store.paths import TIME_LENGTH, RunPaths, task_folder
from rla.text import notices
from rla.text.redaction.commands import mask_command

_starts = itertools.count()


class TrialRuns:
    """One start of a run."""

    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self._root, self._folder = Path(assignment.root), Path(assignment.folder)
        multiprocessing = sys.modules.get("multiprocessing")
        # A pool hands out its work in another order each time, so a worker's count says nothing.
        is_worker = multiprocessing and multiprocessing.parent_process()
        program = json.dumps([os.environ.get("RANK"), *map(os.path.basename, mask_command(sys.argv))])
        self._place = "" if is_worker else f"{zlib.crc32(program.encode()):08x}-{next(_starts)}"

    def link(self, paths: RunPaths) -> None:
        RunLink(*paths[1:], self._place, self.assignment.attempt).write(self._folder)

    def take_over(self, request: RunRequest, identity: Identity) -> tuple[RunPaths, RunLease] | None:
        for link, manifest in self._candidates(request.task, identity):
            paths = link.paths(self._root)
            if link.restores:
                require_checkpoint(paths, request.config)
            is_earlier = link.attempt < self.assignment.attempt
            if is_earlier and manifest["status"] == RUNNING and liveness.process_is_alive(manifest) is None:
                # The sweep knows that attempt to be over, which spares the wait for its heartbeat.
                amend_manifest(paths.log, manifest, {"status": CRASHED})
            try:
                lease = take_over(paths.log, notices.warn)
            except RunIsLiveError:
                continue
            with lease.released_on_error():
                link._replace(attempt=self.assignment.attempt).write(self._folder)
                if not link.restores or not scan(paths.checkpoint):
                    self._set_files_aside(paths, link.attempt)
            return paths, lease
        return None

    def _set_files_aside(self, paths: RunPaths, attempt: int) -> None:
        """The history starts over, so the script must not go on from files of its own, or add to them."""
        for kind in ("checkpoint", "results", "tmp_data"):
            if reader.names(paths.directory(kind)):
                aside = self._folder / str(attempt) / f"{kind}-{paths.name[:TIME_LENGTH]}-{unique_token()}"
                aside.parent.mkdir(exist_ok=True)
                shutil.move(paths.directory(kind), aside)

    def _candidates(self, task: str, identity: Identity) -> Iterator[tuple[RunLink, Manifest]]:
        """Those with equal parameters. Then, as a parameter may hold the time of day, the one started at this place."""
        by_place = []
        for link in sorted(read_links(self._folder), key=lambda link: link.place != self._place):
            try:
                manifest = read_manifest(link.paths(self._root).log)
            except (FileNotFoundError, DamagedError):
                continue
            is_earlier, is_finished = link.attempt < self.assignment.attempt, manifest["status"] == FINISHED
            is_mine = manifest.get("process") == liveness.this_process()
            if link.task_folder != task_folder(task) or (not is_earlier and (is_finished or is_mine)):
                continue
            if not identity.differences(manifest) and _has_same_script(identity, manifest):
                yield link, manifest
            elif is_earlier and not is_finished and self._place and link.place == self._place:
                by_place.append((link, manifest))
        yield from by_place


def _has_same_script(identity: Identity, manifest: Manifest) -> bool:
    """Each attempt has a workspace of its own, so only the name can tell."""
    names = [script.name for script in scripts_of(manifest)]
    return identity.script is None or not names or identity.script.name in names
