"""Inside a sweep's trial: notices a script that was resumed but does not go on with what it had learnt.

By then the step, the averages and perhaps the weights are the checkpoint's, so only a new process can
start afresh. The trial's link remembers this, and later attempts set the checkpoints aside beforehand.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any

from rla.run.lifecycle import OpenRun
from rla.run.observers import Observer
from rla.store.assignment import Assignment, RunLink, read_links
from rla.store.manifest import FINISHED, read_manifest


class TrialWatch(Observer):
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
