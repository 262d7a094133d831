"""The parts of one open run, from its start to its end. `Run` and `Tester` are fronts on this."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rla.checkpoints.listing import Checkpoint
from rla.checkpoints.retention import Retention
from rla.checkpoints.store import CheckpointStore
from rla.errors import CheckpointError, StorageError, UsageError
from rla.metrics.clock import TimeStepHolder
from rla.metrics.log_folder import LogFolder
from rla.metrics.media.files import follow_history
from rla.metrics.media.writer import MediaWriter
from rla.metrics.recorder import RowCallback
from rla.metrics.rows import AT_FAILURE
from rla.metrics.text_log import LOG_FILE
from rla.run.origins.attempt import Opened
from rla.run.origins.missing_checkpoints import HAS_CHECKPOINT
from rla.run.origins.opening import open_run
from rla.run.origins.trial_watch import watch_trial
from rla.run.position import Position
from rla.run.reporting import exits
from rla.run.reporting.description import Description
from rla.run.reporting.ending import Ending, format_error
from rla.run.reporting.heartbeat import ManifestKeeper
from rla.run.reporting.scope import Scope
from rla.run.request import RunRequest
from rla.run.saving.problem_log import ProblemLog
from rla.run.saving.resume_state import ResumeState, read_state
from rla.run.saving.resumption import Resumption, resume_from_newest
from rla.run.saving.saver import Saver
from rla.run.stepping.progress import LatestValues
from rla.snapshot.take import take_snapshot
from rla.store import archive, params, reader
from rla.store.atomic import remove_leftovers
from rla.store.manifest import FAILED, FINISHED, INTERRUPTED, now
from rla.store.resumes import OLDER_LOG_SIZE
from rla.stored.reading.notes import change_tags

if TYPE_CHECKING:
    from rla.run.probing.probe import Probe
    from rla.run.ranks.team import Team

PRUNED_TAG = "pruned"


class RunCore:
    def __init__(
        self,
        request: RunRequest,
        clock: TimeStepHolder,
        callback: RowCallback | None = None,
        custom_data: dict[Any, Any] | None = None,
    ) -> None:
        self._set_up(request, clock)
        opened = open_run(request)
        self.paths, self.params = opened.paths, opened.params
        self._keeper = ManifestKeeper(self.paths.log, opened.manifest)
        try:
            self._start(opened, callback, {} if custom_data is None else custom_data)
        except BaseException as error:
            # Left as running, the run could not be resumed for as long as this process lives.
            self._give_up(error)
            if type(error).__module__ == "builtins" and isinstance(error, OSError):
                raise StorageError(
                    f"Cannot start the run in {self.paths.log} ({error}). Check free space and permissions."
                ) from error
            raise
        exits.watch(self)
        self.scope.enter()
        self.folder.recorder.after_row.append(self.scope.note_row)
        watch_trial(self, is_fork=bool(opened.manifest.get("parent")))

    def _set_up(self, request: RunRequest, clock: TimeStepHolder) -> None:
        self.request = request
        self.rank = 0
        #: The other ranks, if the process is one of several.
        self.team: Team | None = None
        #: Only under `rla check`.
        self.probe: Probe | None = None
        self.position = Position(clock)
        self.stop_signal: int | None = None
        self.has_ended = False
        #: The `Run` in front of this, if there is one.
        self.handle: Any = None
        #: The status that the run is about to get, for the hooks of its end.
        self.ending_as: str | None = None
        #: Until training goes on, the checkpoint that the run was taken back to.
        self.resumption: Resumption | None = None
        self.resumed_from: int | None = None
        #: The newest that the run had when this start began.
        self.newest_checkpoint: Checkpoint | None = None
        #: Called from the heartbeat's thread.
        self.on_beat: list[Callable[[], None]] = []
        self.before_end: list[Callable[[], None]] = []
        self.after_end: list[Callable[[], None]] = []
        self.scope = Scope(self)
        self._pid = os.getpid()

    @property
    def is_open(self) -> bool:
        """False in a forked child too: the run is its parent's."""
        return not self.has_ended and self._pid == os.getpid()

    @property
    def is_at_fork_point(self) -> bool:
        return self._was_forked_at(self.resumed_from)

    @property
    def changed_params(self) -> dict[str, tuple[Any, Any]]:
        """By dotted key, the value before this start or the fork, and the value now."""
        own = params.flatten(self._keeper.manifest["params"])
        if not self.is_at_fork_point:
            last: dict[str, Any] = [{}, *self._keeper.manifest.get("earlier_attempts", [])][-1]
            earlier = params.flatten(last.get("params") or {})
            return {key: (old, own[key]) for key, old in earlier.items() if own.get(key, old) != old}
        return {key: (old, own.get(key)) for key, old in self._keeper.manifest["parent"]["params_changed"].items()}

    @property
    def parent(self) -> dict[str, Any] | None:
        return self._keeper.manifest.get("parent")

    @parent.setter
    def parent(self, parent: dict[str, Any]) -> None:
        self._keeper.update(parent=parent)

    def check_not_ended(self, call: str) -> None:
        if self.has_ended:
            raise UsageError(
                f"{call} came after the run {self.paths.record_date} ended. Start a new run, or resume this one."
            )

    def check_can_save(self, call: str) -> None:
        self.check_not_ended(call)

    def record_problem(self, text: str) -> None:
        """Something that a resume does not restore. Warns once per text, and keeps it for `stored.resumes`.

        Until training goes on, it counts for this resume. From then on, for a resume from any later checkpoint.
        """
        if self.resumption:
            self.problems.on_restore(text)
        else:
            self.problems.on_save(text)

    def note_failure_of_rank(self, failure: str) -> None:
        if not self._keeper.manifest.get("traceback"):
            self._keeper.update(traceback=failure)
            self.folder.text.traceback(failure)

    def record_world_size(self, size: int) -> None:
        if self._keeper.manifest.get("ranks", 1) != size:
            self._keeper.update(ranks=size)
        if (checkpoint := self.newest_checkpoint) and (saved_by := len(checkpoint.ranks)) != size:
            effect = (
                "Ranks that have no part in it keep their fresh random state and per-rank objects"
                if saved_by < size
                else "The state of the ranks that are gone is dropped"
            )
            self.problems.on_restore(
                f"{checkpoint.stem} was saved by {saved_by} rank{'s' * (saved_by > 1)}, and the run now has {size}. "
                f"{effect}, so this resume is not exact."
            )

    def set_retention(self, rules: dict[str, Any], default: Retention) -> None:
        """What the caller leaves open is as it was before the resume, so that nothing kept is pruned."""
        if checkpoint := self.newest_checkpoint:
            inherited = Retention(checkpoint.keep, checkpoint.best, checkpoint.keep_every)
            default = default._replace(best=inherited.best) if self.is_at_fork_point else inherited
        self.saver.retention = default._replace(**rules)

    def go_back_to(self, checkpoint: Checkpoint) -> Resumption:
        self._adopt(resumption := Resumption(self.folder, self.problems, checkpoint, self._read_state(checkpoint)))
        return resumption

    def send_now(self, skip_error: bool) -> None:
        if not self.request.sends:
            return
        from rla.sync.mirror import push_run

        if self.is_open:
            self._beat()
        try:
            push_run(self.request.config, self.paths, self.folder.text.warn)
        except Exception as error:
            if not skip_error:
                raise
            self.folder.text.warn_once(("sync", str(error)), f"the run was not sent. {error}")

    def mark_cut_short(self) -> None:
        self._keeper.update(is_last=True, status=(self.scope.verdict or Ending(INTERRUPTED)).status, end=now())

    def log_traceback(self, error: BaseException, heading: str = "") -> None:
        self.folder.text.traceback(heading + format_error(error))

    def with_signal(self, ending: Ending) -> Ending:
        return ending._replace(status=INTERRUPTED) if self.stop_signal else ending

    def end(self, error: BaseException | None = None) -> None:
        """`error` ended the block or the process. Raises CheckpointError if the last background save failed."""
        if not self.is_open:
            return
        ending = self.scope.verdict or self.with_signal(self.scope.own_ending() or Ending.after(error))
        self.scope.leave()
        with exits.ending():
            try:
                self.saver.wait()
            except CheckpointError as failure:
                self._close(Ending.after(failure))
                if error is None or isinstance(error, SystemExit):
                    raise
                self.log_traceback(error)
                self.folder.text.warn(str(failure))
            else:
                self._close(ending)

    def _start(self, opened: Opened, callback: RowCallback | None, custom_data: dict[Any, Any]) -> None:
        paths, request, manifest = self.paths, self.request, opened.manifest
        paths.create()
        shown_params = params.from_json(manifest["params"])
        self.folder = LogFolder(paths.log, request.config.views, self.position.clock, shown_params, callback)
        text = self.folder.text
        log_file = paths.log / LOG_FILE
        log_size = reader.retried(log_file, log_file.stat).st_size if manifest["attempt"] > 1 else 0
        self._keeper.manifest.setdefault(OLDER_LOG_SIZE, log_size)
        self._open_outputs(manifest["attempt"])
        self._keeper.warn_once = text.warn_once
        self.description = Description(paths, request, opened.params, self._keeper, self.folder)
        self.description.custom_data = custom_data
        store = CheckpointStore(paths.checkpoint, text.warn_once, manifest["attempt"])
        self.saver = Saver(store, self.folder, self.position, self.problems, self._keeper.was_taken_over)
        self.saver.after_save.append(self._note_checkpoint)
        if opened.has_history:
            remove_leftovers(paths.log)
        # Before the slow parts: from another machine, only the heartbeat shows that the run is taken.
        self._keeper.start()
        if opened.has_history and (resumption := resume_from_newest(self.saver.store, self.folder, self.problems)):
            self._adopt(resumption)
            self.newest_checkpoint = resumption.checkpoint
        elif manifest.get("earlier_attempts", [{}])[-1].get("status") == FINISHED:
            text.warn("this finished run has no checkpoint, so it starts over. Its rows remain only in metrics.jsonl.")
        params.warn_of_masked_settings(opened.params, manifest["params"], text.warn)
        earlier = (manifest.get("source") or {}).get("snapshot")
        provenance = take_snapshot(paths, request.config, request.source, manifest["attempt"], earlier, text.warn)
        self.description.write_archive()
        provenance[HAS_CHECKPOINT] = self.resumption is not None
        self._keeper.update(**provenance, summary=self.folder.flush(), step=self.folder.furthest_step())
        self._keeper.beat = self._beat
        text.note(f"{self._opening_words(opened)}. Logs: {paths.log}")
        if opened.remark:
            text.note(opened.remark)
        if request.sends:
            from rla.sync.sender import start_sender

            self.after_end.append(start_sender(request.config, paths, text.warn))

    def _note_checkpoint(self) -> None:
        if not self._keeper.manifest.get(HAS_CHECKPOINT):
            self._keeper.update(**{HAS_CHECKPOINT: True})

    def _open_outputs(self, attempt: int, subfolder: str = "") -> None:
        self.problems = ProblemLog(self.folder, attempt)
        self.before_end.append(self.problems.flush)
        self.latest = LatestValues(self.folder.text)
        self.before_end.append(self.latest.show)
        results, scratch = (self.paths.directory(kind) / subfolder for kind in ("results", "tmp_data"))
        self.media = MediaWriter(self.folder.recorder, results)
        self.folder.after_rewind.append(lambda: follow_history(self.folder.journal.path, results, scratch))

    def _read_state(self, checkpoint: Checkpoint) -> ResumeState:
        return read_state(checkpoint)

    def _was_forked_at(self, step: int | None) -> bool:
        parent = self._keeper.manifest.get("parent")
        return bool(parent and parent["step"] == step)

    def _opening_words(self, opened: Opened) -> str:
        name, parent = f"{self.request.task} {self.paths.record_date}", opened.manifest.get("parent")
        if opened.manifest["attempt"] == 1:
            return f"started {name}" + (
                f", forked from {parent['record_date']} at step {parent['step']}" if parent else ""
            )
        if self.resumption is None:
            return f"restarted {name} from its beginning: it has no usable checkpoint"
        return f"resumed {name} after step {self.resumed_from}"

    def _adopt(self, resumption: Resumption) -> None:
        self.resumption, self.resumed_from = resumption, resumption.checkpoint.step
        state = resumption.state
        self.position.go_to(state.step, state.loop_position, state.loop_step, state.loop_totals, state.loops)
        self.problems.begin_resume(resumption.checkpoint.step, state.problems)
        self.description.custom_data |= archive.unpack(state.custom_data)

    def _beat(self) -> None:
        if self._keeper.is_displaced:
            self.folder.abandon()
            self.folder.text.warn_once(
                "displaced",
                "this process stood still for so long that another took over its run. "
                "It records nothing more: stop it.",
            )
        elif not self.has_ended:
            self.scope.settle()
            self.description.retry()
            self.problems.flush()
            self._keeper.update(summary=self.folder.flush(), step=self.folder.furthest_step())
            for hook in list(self.on_beat):
                hook()

    def _close(self, ending: Ending) -> None:
        if self.has_ended:
            return
        status, shown = ending.status, ending.traceback
        summary, step = self._keeper.manifest.get("summary"), self.position.clock.time
        try:
            if self._keeper.is_displaced:
                self._beat()
            if shown:
                self.folder.text.traceback(shown)
            if ending.is_pruned and not self.rank:
                self._mark_pruned()
            if self.team:
                status, shown = self.team.conclude(status, shown)
            self.ending_as = status
            for hook in list(self.before_end):
                hook()
            if status != INTERRUPTED or ending.is_pruned:
                self.folder.recorder.mark = {AT_FAILURE: True} if status == FAILED else None
                self.folder.recorder.dump_leftovers()
            self.description.write_archive()
            summary, step = self.folder.close(), self.folder.furthest_step()
        finally:
            self.has_ended = True
            self._keeper.update(
                is_last=True,
                status=status,
                end=now(),
                traceback=shown,
                step=step,
                summary=summary,
            )
            exits.unwatch(self)
            for hook in self.after_end:
                hook()

    def _mark_pruned(self) -> None:
        self._keeper.update(pruned=True)
        try:
            change_tags(self.paths.log, add=[PRUNED_TAG])
        except OSError as error:
            self.folder.text.warn_once.cannot_write("the run's tags", error)

    def _give_up(self, error: BaseException) -> None:
        self.has_ended = True
        self._keeper.update(is_last=True, status=Ending.after(error).status, end=now(), traceback=format_error(error))
