"""Saves a run's checkpoints together with everything a resume needs, and loads those that the program asks for."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rla.checkpoints import formats, loading, rng
from rla.checkpoints.listing import read_checkpoint
from rla.checkpoints.retention import Retention
from rla.checkpoints.store import CheckpointStore, Writer, check_name
from rla.checkpoints.tf import SessionSaver, point_to_latest
from rla.errors import CheckpointError, RlaError, StorageError, UsageError
from rla.metrics.bookmark import Bookmark
from rla.metrics.log_folder import LogFolder
from rla.metrics.rows import AFTER_CHECKPOINT, STEP
from rla.run.description import Description
from rla.run.observers import Observers
from rla.run.position import Position
from rla.run.resume import Resume, ResumeState, SavedRecord
from rla.state import secrets
from rla.store.archive import Packed
from rla.store.lease import RunLease
from rla.text import activity
from rla.text.notices import WarnOnce
from rla.text.redaction import IN_THE_CLEAR, SEARCHED_BYTES, known_texts, secrets_in_state

if TYPE_CHECKING:
    from rla.distributed.group import RankGroup
_SWITCH_SECONDS = 1e-4


class Capture(NamedTuple):
    """A checkpoint that is not written yet. It refers to nothing that training changes."""

    name: str
    step: int
    #: Writes the copy of the user's objects.
    write: Writer
    state: ResumeState
    #: The record's size just then. Counting its lines is left to the writing thread.
    record_size: int
    #: Where the views stood.
    views: dict[str, Any]
    #: For a batch: syncs the records of its runs, and tells where they stood.
    sync_members: Callable[[], list[SavedRecord]]
    score: float | None
    is_planned: bool
    #: An earlier loop had this step too.
    reuses_step: bool
    #: The ranks that take part in it.
    group: RankGroup | None


@dataclasses.dataclass(eq=False)
class Checkpointer:
    store: CheckpointStore
    framework: str | None
    _lease: RunLease
    _folder: LogFolder
    _position: Position
    _resume: Resume
    _description: Description
    _observers: Observers
    _group: RankGroup | None

    def __post_init__(self) -> None:
        self.retention = Retention()
        self.last_step: int | None = None
        self.sessions = SessionSaver(None)
        self._lost_generators = WarnOnce(self._resume.problems.on_save)
        self._background = BackgroundWriter()

    def set_retention(self, rules: dict[str, Any], default: Retention) -> None:
        """What the caller leaves open is as it was before the resume, so that nothing kept is pruned."""
        if checkpoint := self._resume.newest:
            inherited = Retention(checkpoint.keep, checkpoint.best, checkpoint.keep_every)
            default = default._replace(best=inherited.best) if self._resume.is_at_fork_point else inherited
        self.retention = default._replace(**rules)

    def save_in_background(self, name: str, write: Writer, score: float | None, is_planned: bool) -> None:
        """The previous save must have been waited for."""
        capture = self.capture(name, write, score, self._description.pack_custom_data(), is_planned)
        self._background.start(functools.partial(self.write, capture))

    def wait(self) -> None:
        """Until no save is in flight. Raises if the last one failed."""
        self._background.wait()

    def save_object(
        self, content: Any, name: str, related: Mapping[Any, Any] | None = None, score: float | None = None
    ) -> None:
        """For what the program gives to `save_checkpoint`. On disk when it returns."""
        check_name(name)
        if self._resume.is_finished:
            return
        write = formats.writer_for(content, self.framework, self.sessions) if self._lease.is_owner else write_nothing
        self.wait()
        self._resume.go_on(undoes_replay=False)
        self._description.custom_data |= {**(related or {}), STEP: self._position.clock.time}
        custom_data = self._description.pack_custom_data()
        with activity.showing(f"saving {name}"):
            self.write(self.capture(name, write, score, custom_data))
        self._description.write_archive(custom_data)

    def load_object(
        self, name: str, which: Any, into: Mapping[str, Any] | None, map_location: Any, may_resume: bool
    ) -> tuple[int, Any]:
        self.wait()
        read = functools.partial(formats.read, into=into, session_saver=self.sessions, map_location=map_location)
        checkpoint, content = loading.load(self.store.folder, name, which, read)
        if may_resume:
            self._resume.go_on_from_loaded(checkpoint)
        return checkpoint.step, content

    def capture(
        self, name: str, write: Writer, score: float | None, custom_data: Packed, is_planned: bool = True
    ) -> Capture:
        """Notes where the run stands now."""
        self._observers.before_save()
        position = self._position
        step = position.checkpoint_step
        group = self._group if self._group and self._group.is_of_this_process else None
        if group:
            group.announce_save(name)
        try:
            record_size, views = self._folder.bookmark_views()
            sync_members = self._resume.members.capture() if self._resume.members else list
        except OSError as error:
            raise _not_saved(name, step, error) from error
        state = self._resume_state(custom_data)
        is_first_of_turn = position.saved_turns != position.loop_next
        reuses_step = is_first_of_turn and position.repeats_a_step
        self.last_step = step
        position.saved_turns = position.loop_next
        if position.is_in_loop and position.is_within_step:
            self._folder.recorder.mark = {AFTER_CHECKPOINT: position.loop_next - 1}
        return Capture(
            name, step, write, state, record_size, views, sync_members, score, is_planned, reuses_step, group
        )

    def write(self, capture: Capture) -> None:
        """From any thread."""
        journal = self._folder.journal
        write_files = functools.partial(self._write_files, capture)
        try:
            # The rows first: after a power cut, no checkpoint may be ahead of the record.
            journal.sync()
            bookmark = Bookmark.of(journal.index(capture.record_size), capture.views)
            members = capture.sync_members()
            state = capture.state._replace(record_line=bookmark.lines, bookmark=bookmark, members=members).to_bytes()
            if self._lease.is_owner:
                self._commit(capture, write_files, state)
            elif self._group:
                self._group.deliver(write_files, state)
        except StorageError as error:
            raise _not_saved(capture.name, capture.step, error) from error
        except RlaError:
            raise
        except Exception as error:
            raise _not_saved(capture.name, capture.step, error) from error
        finally:
            if capture.group:
                capture.group.after_save()

    def _resume_state(self, custom_data: Packed) -> ResumeState:
        position = self._position
        return ResumeState(
            step=position.clock.time,
            loop_position=position.loop_resumes_at,
            loop_step=position.loop_step if position.loop_totals else position.loop_resumes_at - 1,
            loop_totals=list(position.loop_totals),
            loops=dict(position.loops),
            ended_loops=sorted(position.ended_loops),
            in_loop=position.is_in_loop,
            guards_passed=dict(position.guards_passed),
            next_step=position.next_step,
            record_line=0,
            bookmark=None,
            within_step=position.is_within_step,
            rng=rng.capture(self._lost_generators),
            logger=self._folder.recorder.get_state(),
            custom_data=custom_data,
            layout={},
            problems=list(self._resume.problems.of_saves),
        )

    def _write_files(self, capture: Capture, prefix: Path) -> str:
        format_name = capture.write(prefix)
        _warn_of_stored_secrets(prefix, self._folder.text.warn_once)
        if capture.group:
            capture.group.gather(prefix)
        if self._lease.is_owner and self._lease.was_taken_over():
            raise CheckpointError(
                f"{capture.name}-{capture.step} was not saved: another process has taken over this run. Stop this one."
            )
        return format_name

    def _commit(self, capture: Capture, write: Writer, state: bytes) -> None:
        score = self._score_in_place_of_earlier_loop(capture) if capture.reuses_step else capture.score
        saved = self.store.commit(capture.name, capture.step, write, state, self.retention, score, capture.is_planned)
        if saved.format.startswith("tensorflow"):
            point_to_latest(saved)
        if not self._lease.manifest.get("has_checkpoint"):
            self._lease.update({"has_checkpoint": True})
        self._observers.on_save(capture.step)

    def _score_in_place_of_earlier_loop(self, capture: Capture) -> float | None:
        """Warns if that loop's checkpoint of this step was meant to stay."""
        earlier = read_checkpoint(self.store.folder, capture.name, capture.step, set())
        if earlier is None:
            return capture.score
        is_for_good = earlier.keep_every and earlier.number % earlier.keep_every == 0
        if earlier.score is not None or is_for_good or not earlier.keep:
            self._folder.text.warn_once(
                "step of an earlier loop",
                f"{earlier.stem} of an earlier loop is replaced, because this loop has step {capture.step:,} too. "
                "To keep both, give the loops ranges that do not overlap.",
            )
        # Without a score it would inherit the earlier one. NaN never counts as the best.
        return math.nan if capture.score is None and earlier.score is not None else capture.score


def write_nothing(prefix: Path) -> str:
    """What all ranks share is rank 0's to write."""
    return ""


def _not_saved(name: str, step: int, error: BaseException) -> CheckpointError:
    if isinstance(error, StorageError):
        return CheckpointError(f"{name}-{step} was not saved, and earlier checkpoints are intact. {error}")
    # torch reports a failed write as its own error, raised while handling the real one.
    cause = error.__context__ if isinstance(error.__context__, OSError) else error
    is_disk = isinstance(cause, OSError) or "space" in str(cause)
    remedy = "Check the disk's free space and permissions" if is_disk else "Save only what can be pickled"
    return CheckpointError(
        f"{name}-{step} was not saved ({type(cause).__name__}: {cause}). Earlier checkpoints are intact. {remedy}."
    )


def _warn_of_stored_secrets(prefix: Path, warn_once: WarnOnce) -> None:
    """Such as those in what a program gives to `save_checkpoint`. The search fails no save."""
    if not known_texts():
        return
    with contextlib.suppress(OSError):
        for path in prefix.parent.iterdir():
            if path.name.startswith(prefix.name) and path.suffix in (".pt", ".pkl"):
                for secret in secrets_in_state(_read_ends(path)):
                    warn_once(("stored secret", secret), f"{prefix.name} holds {_name_of(secret)}. {IN_THE_CLEAR}")


def _read_ends(path: Path) -> bytes:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size <= 2 * SEARCHED_BYTES:
            return file.read()
        head = file.read(SEARCHED_BYTES)
        file.seek(-SEARCHED_BYTES, os.SEEK_END)
        return head + file.read()


def _name_of(secret: str) -> str:
    given = secrets.of_this_process()
    origins = given.by_origin if given else {}
    return next((origin for origin, text in origins.items() if text == secret), "a secret")


@contextlib.contextmanager
def _quick_turns() -> Iterator[None]:
    """Training lets go of the GIL at every write and tensor operation. A busy pickler would keep it 5 ms each time."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SWITCH_SECONDS))
    ours = sys.getswitchinterval()
    try:
        yield
    finally:
        if ours < usual and sys.getswitchinterval() == ours:
            # Python truncates to whole microseconds, so without the half it would shrink with each save.
            sys.setswitchinterval(usual + 5e-7)


class BackgroundWriter:
    """Runs one write at a time beside the training loop."""

    def __init__(self) -> None:
        # Not Thread.join: interrupted by a signal, that can report a running thread as ended.
        self._idle = threading.Event()
        self._idle.set()
        self._error: BaseException | None = None
        self._pid = os.getpid()
        self._thread: threading.Thread | None = None

    def start(self, job: Callable[[], object]) -> None:
        """The previous job must have been waited for."""
        jobs = [job]
        idle = threading.Event()

        def work() -> None:
            try:
                with _quick_turns():
                    jobs.pop()()  # popped, so the job's copy of the state is freed before `wait` returns
            except BaseException as error:
                traceback.clear_frames(error.__traceback__)
                self._error = error
            finally:
                idle.set()

        # Not a daemon: the interpreter waits for it at exit.
        thread = self._thread = threading.Thread(target=work, name="rla-checkpoint", daemon=False)
        try:
            thread.start()
        except RuntimeError:  # the interpreter is shutting down, or is out of threads
            if thread.ident is not None:
                raise
            work()
        self._idle = idle

    def wait(self) -> None:
        """Raises what the last job raised, once."""
        if self._pid != os.getpid():  # a forked child does not have the parent's thread
            BackgroundWriter.__init__(self)
        if threading.current_thread() is self._thread:
            raise UsageError("on_save cannot save, load or end the run: the checkpoint would wait for itself.")
        if not self._idle.is_set():
            with activity.showing("waiting for a checkpoint to reach the disk"):
                self._idle.wait()
        error, self._error = self._error, None
        if error is not None:
            raise error
