"""A run inside a sweep's trial: which earlier run a start continues, and whether the script really goes on with it."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rla.checkpoints.listing import scan
from rla.errors import DamagedError, RunIsLiveError
from rla.run.lifecycle import OpenRun
from rla.run.observers import Observer
from rla.run.opening.identity import Identity, scripts_of
from rla.run.opening.missing_checkpoints import require_checkpoint
from rla.run.request import RunRequest
from rla.runtime import process
from rla.store import liveness, reader
from rla.store.assignment import Assignment, RunLink, read_links
from rla.store.atomic import unique_token
from rla.store.lease import RunLease, amend_manifest, take_over
from rla.store.manifest import CRASHED, FINISHED, RUNNING, Manifest, read_manifest
from rla.store.paths import TIME_LENGTH, RunPaths, task_folder
from rla.text import notices
from rla.text.redaction.commands import mask_command

_starts = itertools.count()


class TrialRuns:
    """Finds the run that an earlier attempt opened for the same purpose as this start."""

    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self._root, self._folder = Path(assignment.root), Path(assignment.folder)
        # A pool hands out its work in another order each time, so a worker's count says nothing.
        is_worker = process.is_worker()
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
                if not request.is_captured and (not link.restores or not scan(paths.checkpoint)):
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


class TrialWatch(Observer):
    """Notices a script that was resumed but does not go on with what it had learnt.

    By then the step, the averages and perhaps the weights are the checkpoint's, so only a new process can
    start afresh. The trial's link remembers this, and later attempts set the checkpoints aside beforehand.
    """

    def __init__(self, run: OpenRun, assignment: Assignment) -> None:
        self._run = run
        self._assignment = assignment
        self._folder = Path(assignment.folder)
        self._total: int | None = None
        #: The checkpoint that the script is expected to restore. A fork need not.
        self._expected = None if run.lease.manifest.get("parent") else run.resume.newest
        if run.resume.is_replaying:
            run.position.loop_limit = next((link.ended_at for link in self._own_links()), None)
        if self._expected:
            run.observers.before_save.add(self._check_restored)
            run.folder.recorder.before_next_row = self._check_row

    def on_heartbeat(self) -> None:
        total = self._run.position.loop_stop
        if self._run.position.loop_totals and total != self._total:
            with contextlib.suppress(OSError):
                self._update_link(total=total)
                self._total = total

    def before_end(self, status: str) -> None:
        position = self._run.position
        if status != FINISHED:
            return
        # A loop that was left early at a checkpoint would otherwise go on from there in a later attempt.
        if position.loop_totals and position.loop_next < position.loop_totals[-1]:
            with contextlib.suppress(OSError):
                self._update_link(ended_at=position.loop_next)
        if self._expected and self._run.folder.recorder.rows_written:
            self._check_restored()

    def _check_restored(self) -> None:
        resume = self._run.resume
        is_ignored = resume.checkpoint is self._expected and not resume.has_restored
        if resume.went_on_empty or is_ignored:
            self._start_afresh()

    def _check_row(self, step: int) -> None:
        resume = self._run.resume
        is_replaying = resume.is_replaying and resume.checkpoint is self._expected
        # `run.track` has restored the objects, and the script counts from 0 all the same.
        counts_anew = is_replaying and resume.has_restored and step < resume.state.step
        if resume.went_on_empty or counts_anew:
            self._start_afresh()
        if is_replaying:
            self._run.folder.recorder.before_next_row = self._check_row

    def _start_afresh(self) -> None:
        try:
            self._update_link(restores=False)
            self._give_up_finished_siblings()
            self._run.folder.text.note("the script does not go on from its checkpoint, so the trial starts afresh.")
            self._run.mark_cut_short()
            self._assignment.restart_file.touch()
        except OSError as error:
            self._run.folder.text.warn(f"the script does not go on from its checkpoint, and must stop. {error}")
        os._exit(1)

    def _own_links(self) -> list[RunLink]:
        paths = self._run.paths
        return [link for link in read_links(self._folder) if link.paths(paths.root) == paths]

    def _update_link(self, **changes: Any) -> None:
        for link in self._own_links():
            link._replace(**changes).write(self._folder)

    def _give_up_finished_siblings(self) -> None:
        """They come from the same code. Finding that out for each would train the earlier ones again and again."""
        paths = self._run.paths
        programs = {link.place.partition("-")[0] for link in self._own_links() if link.place}
        for link in read_links(self._folder):
            is_sibling = link.task_folder == paths.task_folder and link.place.partition("-")[0] in programs
            with contextlib.suppress(OSError):
                if is_sibling and read_manifest(link.paths(paths.root).log)["status"] == FINISHED:
                    link._replace(restores=False).write(self._folder)
