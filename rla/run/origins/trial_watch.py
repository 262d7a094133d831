"""Inside a sweep's trial: notices a script that was resumed but does not go on with what it had learnt.

By then the step, the averages and perhaps the weights are the checkpoint's, so only a new process can
start afresh. The trial's link remembers this, and later attempts set the checkpoints aside beforehand.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rla.store.assignment import Assignment, RunLink, current_assignment, read_links
from rla.store.manifest import FINISHED, read_manifest

if TYPE_CHECKING:
    from rla.run.core import RunCore
    from rla.run.saving.resumption import Resumption


def watch_trial(core: RunCore, is_fork: bool) -> None:
    if (assignment := current_assignment()) is None:
        return
    watch = _Watch(core, assignment)
    core.on_beat.append(watch.note_total)
    core.before_end.append(watch.note_end)
    if core.resumption:
        core.position.loop_limit = next((link.ended_at for link in watch.own_links()), None)
    if core.resumption and not is_fork:
        watch.expect_restore(core.resumption)


class _Watch:
    def __init__(self, core: RunCore, assignment: Assignment) -> None:
        self._core, self._assignment = core, assignment
        self._total: int | None = None

    def note_total(self) -> None:
        if self._core.position.loop_totals and (total := self._core.position.loop_stop) != self._total:
            with contextlib.suppress(OSError):
                self._update_link(total=total)
                self._total = total

    def note_end(self) -> None:
        """A loop that was left early at a checkpoint would otherwise go on from there in a later attempt."""
        position = self._core.position
        if self._core.ending_as == FINISHED and position.loop_totals and position.loop_next < position.loop_totals[-1]:
            with contextlib.suppress(OSError):
                self._update_link(ended_at=position.loop_next)

    def own_links(self) -> list[RunLink]:
        paths = self._core.paths
        return [link for link in read_links(Path(self._assignment.folder)) if link.paths(paths.root) == paths]

    def expect_restore(self, resumption: Resumption) -> None:
        core, recorder = self._core, self._core.folder.recorder

        def check_restored() -> None:
            if resumption.is_empty or (not resumption.is_taken_up and core.resumed_from == resumption.checkpoint.step):
                self._start_afresh()

        def check_row(step: int) -> None:
            is_pending = core.resumption is resumption
            # `run.track` has restored the objects, and the script counts from 0 all the same.
            counts_anew = is_pending and resumption.is_taken_up and step < resumption.state.step
            if resumption.is_empty or counts_anew:
                self._start_afresh()
            if is_pending:
                recorder.before_next_row = check_row

        def check_end() -> None:
            if recorder.rows_written and core.ending_as == FINISHED:
                check_restored()

        core.saver.before_save.append(check_restored)
        core.before_end.append(check_end)
        recorder.before_next_row = check_row

    def _start_afresh(self) -> None:
        self._update_link(restores=False)
        self._give_up_finished_siblings()
        self._core.folder.text.note("the script does not go on from its checkpoint, so the trial starts afresh.")
        self._core.mark_cut_short()
        self._assignment.restart_file.touch()
        os._exit(1)

    def _update_link(self, **changes: Any) -> None:
        for link in self.own_links():
            link._replace(**changes).write(Path(self._assignment.folder))

    def _give_up_finished_siblings(self) -> None:
        """They come from the same code. Finding that out for each would train the earlier ones again and again."""
        folder, root = Path(self._assignment.folder), self._core.paths.root
        programs = {link.place.partition("-")[0] for link in self.own_links() if link.place}
        for link in read_links(folder):
            with contextlib.suppress(OSError):
                is_sibling = (
                    link.task_folder == self._core.paths.task_folder and link.place.partition("-")[0] in programs
                )
                if is_sibling and read_manifest(link.paths(root).log)["status"] == FINISHED:
                    link._replace(restores=False).write(folder)
