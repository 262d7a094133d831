"""One open run: its parts, and its life from the first file to the last. `Run` and `Tester` are fronts on this.

The owner of a run, another rank, an attached worker and a start that passes through a finished run are all this
class. They differ in their `Opening`: whether its lease may write, and where they log.
"""

from __future__ import annotations

import functools
import gc
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from rla.checkpoints.store import CheckpointStore
from rla.errors import CheckpointError, UsageError
from rla.metrics.clock import TimeStepHolder
from rla.metrics.log_folder import LogFolder
from rla.metrics.media.files import follow_history
from rla.metrics.media.writer import MediaWriter
from rla.metrics.rows import AT_FAILURE
from rla.metrics.text_log import LOG_FILE
from rla.run.checkpointer import Checkpointer
from rla.run.description import Description
from rla.run.labels import Labels
from rla.run.measuring import SystemMetrics, TimingFile
from rla.run.observers import Hook, Observers
from rla.run.output import OutputLog, stop_early
from rla.run.position import Position
from rla.run.progress import LatestValues
from rla.run.request import Opening, RunRequest
from rla.run.resume import Resume
from rla.run.scope import Scope
from rla.run.status import Ending, Status, format_error
from rla.runtime import process
from rla.snapshot.take import take_snapshot
from rla.store import params, reader
from rla.store.atomic import remove_leftovers
from rla.store.manifest import FAILED, FINISHED, INTERRUPTED, Manifest
from rla.store.paths import rank_folder
from rla.stored.reading.notes import change_tags

if TYPE_CHECKING:
    from rla.distributed.group import RankGroup

PRUNED_TAG = "pruned"


class Probe(Protocol):
    """What `rla check` is told from inside the script."""

    def note_tracked(self, objects: Mapping[str, Any]) -> None: ...

    def note_variables(self, read: Callable[[], Mapping[str, Any]]) -> None: ...

    def note_trained(self, model: Any) -> None: ...

    def note_saving(self, name: str, content: Any) -> None: ...

    def between_steps(self, done: int, save: Callable[[], object]) -> None: ...


class OpenRun:
    def __init__(
        self,
        request: RunRequest,
        opening: Opening,
        clock: TimeStepHolder,
        custom_data: dict[Any, Any] | None = None,
        group: RankGroup | None = None,
        probe: Probe | None = None,
    ) -> None:
        self.request = request
        self.opening = opening
        self.paths = paths = opening.paths
        self.lease = lease = opening.lease
        self.rank = opening.rank
        #: The other ranks, if the process is one of several.
        self.group = group
        self.probe = probe
        #: The `Run` in front of this, if there is one.
        self.handle: Any = None
        self.status = Status(paths.record_date)
        self.position = position = Position(clock)
        self.scope = Scope(self, request.task)

        if lease.is_owner:
            paths.create()
        shown_params = params.from_json(lease.manifest["params"])
        self.folder = folder = LogFolder(opening.log_dir, opening.views, clock, shown_params)
        self.observers = observers = Observers(folder.text.warn_once)
        self.latest = LatestValues(folder.text)
        self.media = MediaWriter(folder.recorder, None if opening.is_finished else self.own_directory("results"))
        self.timing = TimingFile(folder, self.status)
        self.output = OutputLog(folder.path, folder.text.warn_once)

        self.description = description = Description(request, opening, folder, custom_data)
        self.resume = resume = Resume(lease, folder, position, description, observers, self.rank, opening.is_finished)
        self.labels = Labels(opening, resume, folder.text.warn_once)
        store = CheckpointStore(paths.checkpoint, folder.text.warn_once, lease.number)
        self.checkpointer = Checkpointer(
            store, request.config.framework, lease, folder, position, resume, description, observers, group
        )

        folder.recorder.on_row = observers.on_row
        folder.recorder.on_row_begun = observers.on_row_begun
        folder.recorder.are_rows_observed = observers.need_every_row
        observers.on_rewind.add(self._rewind_media)
        self._has_begun = False
        self._is_closing = False

    # Starting

    def begin(self) -> None:
        """Goes back to the checkpoint, and writes what a start records. A worker does neither."""
        lease, opening = self.lease, self.opening
        if lease.is_owner:
            self._note_older_log()
        if lease.is_owner and opening.has_history:
            remove_leftovers(self.paths.log)
        self.labels.begin(self.request)
        # Before the slow parts: from another machine, only the heartbeat shows that the run is taken.
        lease.start_heartbeat(self._beat, self.folder.text.warn_once)
        if self.request.config.values["CAPTURE_OUTPUT"] and not (opening.is_finished or self.probe):
            self.output.open()
        else:
            stop_early()
        # A batch hands each row to its runs at once.
        if not (opening.is_worker or self.request.batch_title):
            self.folder.own_open_rows()
        if self.rank:
            self.resume.start_from(opening.checkpoint)
        elif opening.has_history and not self.request.is_captured:
            self.resume.start_from_newest(self.checkpointer.store)
        if lease.is_owner:
            self._record_start()
        self._has_begun = True
        self.folder.text.note(self.greeting())
        if opening.remark:
            self.folder.text.note(opening.remark)

        self.observers.add(self.timing)
        if self.request.config.values["SYSTEM_METRICS"]:
            self.observers.add(SystemMetrics(self.folder, self.status, self.paths.log))
        if self.group:
            self._join(self.group)
        else:
            self._record_world_size(1)

    def _join(self, group: RankGroup) -> None:
        from rla.distributed.group import Member

        self.observers.on_end.add(group.leave, first=True)
        member = Member(
            self.paths,
            self.folder,
            self.position,
            self.status,
            checkpoint=self.resume.newest,
            is_finished=self.opening.is_finished,
            show_row=self.latest.add,
            record_failure=self._record_failure_of_rank,
            record_size=self._record_world_size,
        )
        group.join(member)

    def _note_older_log(self) -> None:
        log_file = self.paths.log / LOG_FILE
        size = reader.retried(log_file, log_file.stat).st_size if self.lease.number > 1 else 0
        self.lease.manifest.setdefault("log_bytes_before_resumes", size)

    def _record_start(self) -> None:
        manifest, request, warn = self.lease.manifest, self.request, self.folder.text.warn
        earlier_attempts = manifest.get("earlier_attempts") or [{}]
        starts_over = not (self.resume.is_replaying or request.is_captured)
        if earlier_attempts[-1].get("status") == FINISHED and starts_over:
            warn("this finished run has no checkpoint, so it starts over. Its rows remain only in metrics.jsonl.")
        params.warn_of_masked_settings(self.opening.params, manifest["params"], warn)
        earlier = (manifest.get("source") or {}).get("snapshot")
        source = take_snapshot(self.paths, request.config, request.source, self.lease.number, earlier, warn)
        self.description.write_archive()
        self.lease.update(source | {"has_checkpoint": self.resume.is_replaying} | self._progress())

    def greeting(self) -> str:
        name = f"{self.request.title} {self.paths.record_date}"
        if self.request.name and (own_name := self.labels.name):
            name += f" ({own_name})"
        parent = self.lease.manifest.get("parent")
        if self.group and self.rank:
            return f"rank {self.rank} of {self.group.size} joined {name}."
        if self.opening.is_finished:
            what = f"{name} is finished, so its loops are skipped and nothing is stored again"
        elif self.lease.number == 1 and parent:
            what = f"started {name}, forked from {parent['record_date']} at step {parent['step']}"
        elif self.lease.number == 1:
            what = f"started {name}"
        elif self.request.is_captured:
            what = f"reopened {name}"
        elif self.resume.is_replaying:
            what = f"resumed {name} after step {self.resume.resumed_from}"
        else:
            what = f"restarted {name} from its beginning: it has no usable checkpoint"
        return f"{what}. Logs: {self.paths.log}"

    # While it is open

    def check_can_save(self, call: str) -> None:
        if self.opening.is_worker:
            raise UsageError(f"{call} is for the process that started the run. An attached worker can only log.")
        self.status.check_not_ended(call)

    def contribute_means(self, values: Mapping[str, Any], step: Any = None) -> None:
        # The history already has what a resumed script logs on its way to the loop.
        if self.group and values and not self.resume.is_replaying_to_loop:
            self.group.contribute(values, step)

    def _record_failure_of_rank(self, failure: str) -> None:
        if not self.lease.manifest.get("traceback"):
            self.lease.update({"traceback": failure})
            self.folder.text.traceback(failure)

    def _record_world_size(self, size: int) -> None:
        if self.lease.manifest.get("ranks", 1) != size:
            self.lease.update({"ranks": size})
        checkpoint = self.resume.newest
        saved_by = len(checkpoint.ranks) if checkpoint else size
        if checkpoint is None or saved_by == size:
            return
        if saved_by < size:
            effect = "Ranks that have no part in it keep their fresh random state and per-rank objects"
        else:
            effect = "The state of the ranks that are gone is dropped"
        self.resume.problems.on_restore(
            f"{checkpoint.stem} was saved by {saved_by} rank{'s' * (saved_by > 1)}, and the run now has {size}. "
            f"{effect}, so this resume is not exact."
        )

    def send_now(self, skip_error: bool) -> None:
        if not (self.request.sends and self.lease.is_owner):
            return
        from rla.sync.batches import push_run

        if self.status.is_open:
            self._beat()
        try:
            push_run(self.request.config, self.paths, self.folder.text.warn)
        except Exception as error:
            if not skip_error:
                raise
            self.folder.text.warn_once(("sync", str(error)), f"the run was not sent. {error}")

    def _beat(self) -> None:
        if not self._has_begun:
            self.lease.update({})
        elif self._is_displaced():
            return
        elif not self.status.has_ended:
            self.scope.settle()
            self.description.retry()
            self.resume.problems.flush()
            self.lease.update(self._progress())
            self.observers.on_heartbeat()

    def _is_displaced(self) -> bool:
        """If so, lets go of the run's files."""
        if self.opening.is_finished or not self.lease.is_lost:
            return False
        self.folder.abandon()
        self.output.abandon()
        self.folder.text.warn_once(
            "displaced",
            "this process stood still for so long that another took over its run. It records nothing more: stop it.",
        )
        return True

    def _progress(self) -> Manifest:
        return {"summary": self.folder.flush(), "step": self.folder.furthest_step()}

    def own_directory(self, kind: str) -> Path:
        return self.paths.directory(kind) / rank_folder(self.rank)

    def _rewind_media(self, *_: object) -> None:
        follow_history(self.folder.journal.whole_index, self.own_directory("results"), self.own_directory("tmp_data"))

    # What the process tells it

    def request_stop(self, number: int) -> None:
        self.status.request_stop(number)

    def mark_cut_short(self) -> None:
        self.lease.close({"status": (self.scope.verdict or Ending(INTERRUPTED)).status})

    def note_uncaught(self, error: BaseException, heading: str = "") -> None:
        self.scope.settle_in_own_thread()
        self.folder.text.traceback(heading + format_error(error))

    # Ending

    def end(self, error: BaseException | None = None) -> None:
        """`error` ended the block or the process. Raises CheckpointError if the last background save failed."""
        if not self.status.is_open:
            return
        ending = self.scope.verdict or self.status.with_signal(self.scope.own_ending() or Ending.after(error))
        self.scope.leave()
        with process.holding_signals():
            try:
                self.checkpointer.wait()
            except CheckpointError as failure:
                self._close(Ending.after(failure))
                if error is None or isinstance(error, SystemExit):
                    raise
                self.note_uncaught(error)
                self.folder.text.warn(str(failure))
            else:
                self._close(ending)

    def end_if_abandoned(self, has_failed: bool) -> None:
        """The script has gone on to its next job."""
        if self.group or not self.status.is_open:
            return
        try:
            if has_failed or not self._script_has_handle():
                self.end()
        except CheckpointError as error:
            self.folder.text.warn(f"the run {self.paths.record_date} has failed. {error}")

    def _script_has_handle(self) -> bool:
        """If so, it may come back to the run, as population-based training does."""
        if self.handle is None:
            return True  # the singleton ends its own runs
        self.checkpointer.wait()
        handle, self.handle = weakref.ref(self.handle), None
        if handle() is not None:
            gc.collect()
        self.handle = handle()
        return self.handle is not None

    def _close(self, ending: Ending) -> None:
        """Each step is tried, whatever became of those before it."""
        if self._is_closing:
            return
        self._is_closing = True
        last: Manifest = {"status": ending.status, "traceback": ending.traceback, "step": self.position.clock.time}
        steps: Hook[[]] = Hook(self.folder.text.warn_once)
        in_order = (self._agree_on_status, self._flush_parts, self._write_last_row, self._close_files, self._end_output)
        for step in in_order:
            steps.add(functools.wraps(step)(functools.partial(step, ending, last)))
        try:
            steps()
        finally:
            self.status.has_ended = True
            self.lease.close(last)
            process.unwatch(self)
            self.observers.on_end(last["status"])
            self.opening.remove_scratch()

    def _agree_on_status(self, ending: Ending, last: Manifest) -> None:
        self._is_displaced()
        if ending.traceback:
            self.folder.text.traceback(ending.traceback)
        if ending.is_pruned and self.lease.is_owner:
            self.lease.update({"pruned": True})
            try:
                change_tags(self.paths.log, add=[PRUNED_TAG])
            except OSError as error:
                self.folder.text.warn_once.cannot_write("the run's tags", error)
        if self.group:
            last["status"], last["traceback"] = self.group.conclude(ending.status, ending.traceback)

    def _flush_parts(self, ending: Ending, last: Manifest) -> None:
        self.folder.recorder.write_open_rows()
        self.observers.before_end(last["status"])
        self.resume.problems.flush()
        self.latest.show()
        self.checkpointer.wait()  # for one that an observer has saved

    def _write_last_row(self, ending: Ending, last: Manifest) -> None:
        # A stopped run's pending row is in its checkpoint.
        if last["status"] != INTERRUPTED or ending.is_pruned:
            self.folder.recorder.mark = {AT_FAILURE: True} if last["status"] == FAILED else None
            self.folder.recorder.dump_leftovers()

    def _close_files(self, ending: Ending, last: Manifest) -> None:
        try:
            self.observers.before_close(last)
            self.description.write_archive()
        finally:
            last["summary"] = self.folder.close()
            last["step"] = self.folder.furthest_step()

    def _end_output(self, ending: Ending, last: Manifest) -> None:
        self.output.close(ending.traceback)
        self.folder.text.close()  # a warning has opened it again
