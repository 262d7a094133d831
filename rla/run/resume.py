"""Takes a run back to its newest sound checkpoint, and knows whether it is fresh, replaying or training.

A resumed script runs from its first line. Until it reaches the point where the checkpoint was saved, it is replaying:
it draws random numbers and may log. `Resume.go_on` undoes that. Nothing else moves the step back or rewinds the record.
"""

from __future__ import annotations

import enum
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from rla.checkpoints import packs, rng
from rla.checkpoints.listing import STATE_SUFFIX, CheckedPacks, Checkpoint, rank_stem, resumable, scan
from rla.checkpoints.store import CheckpointStore
from rla.errors import CheckpointDamagedError
from rla.metrics import history
from rla.metrics.append_file import AppendFile
from rla.metrics.bookmark import Bookmark
from rla.metrics.log_folder import LogFolder
from rla.metrics.rows import AFTER_CHECKPOINT, AT_FAILURE, STEP, Row
from rla.metrics.values import clean_text
from rla.run.description import Description
from rla.run.observers import Observers
from rla.run.position import Loop, Position
from rla.runtime.locks import fork_safe_lock
from rla.state import problems
from rla.state.problems import Problem
from rla.store import archive, params, reader
from rla.store.lease import RunLease
from rla.store.resumes import RESUMES_FILE, Line
from rla.text import activity
from rla.text.notices import WarnOnce
from rla.text.redaction import redact


class SavedRecord(NamedTuple):
    """What a batch's checkpoint holds of one of its runs."""

    #: How many lines its record had, and its bookmark as plain values.
    line: int = 0
    bookmark: dict[str, Any] | None = None
    #: If the run was not in the root, how many lines the record had that stood in for it.
    away_line: int = 0
    #: Its own step, where it goes on if the script counts for itself, and whether it was within a step.
    step: int = 0
    next_step: int = 0
    within_step: bool = False

    def of_own_record(self, state: ResumeState) -> ResumeState:
        """`state`, as it would be for a run of its own."""
        bookmark = Bookmark.from_stored(self.bookmark)
        within_step = self.within_step and not self.away_line
        return state._replace(step=self.step, record_line=self.line, bookmark=bookmark, within_step=within_step)

    def of_stand_in(self, state: ResumeState) -> ResumeState:
        within_step = self.within_step and bool(self.away_line)
        return state._replace(step=self.step, record_line=self.away_line, bookmark=None, within_step=within_step)


class MemberRecords(Protocol):
    """The records of a batch's runs, which its checkpoints and replays must take along."""

    def capture(self) -> Callable[[], list[SavedRecord]]:
        """Notes where they stand. What it returns makes them outlast a power cut, from any thread."""

    def undo_replay(self) -> bool:
        """Whether any had rows to supersede."""


class ResumeState(NamedTuple):
    """What a checkpoint holds beside the user's objects."""

    #: The step of rows logged just then.
    step: int
    #: The turn at which `run.steps` goes on, its last step, its calls so far, and whether one was under way.
    loop_position: int
    loop_step: int
    loop_totals: list[int]
    loops: dict[int, Loop]
    ended_loops: list[int]
    in_loop: bool
    #: See `Position`.
    guards_passed: dict[tuple[int, int, str], int]
    #: Where a program that counts for itself goes on.
    next_step: int
    #: How many lines the metrics record had.
    record_line: int
    #: Where the record and its views stood. None if another version of rla saved it.
    bookmark: Bookmark | None
    #: Saved within a step, so rows still logged at that step belong to it.
    within_step: bool
    rng: dict[str, Any]
    logger: dict[str, Any]
    custom_data: archive.Packed
    #: Only format 1 has one.
    layout: dict[str, Any]
    #: What was known not to be in the checkpoint.
    problems: list[str]
    #: Only a batch has any.
    members: Sequence[SavedRecord] = ()

    def to_bytes(self) -> bytes:
        # Plain values, so that the file depends on no class.
        loops = {index: tuple(loop) for index, loop in self.loops.items()}
        bookmark = self.bookmark._asdict() if self.bookmark else None
        members = list(map(tuple, self.members))
        return pickle.dumps(self._asdict() | {"loops": loops, "bookmark": bookmark, "members": members}, protocol=4)

    def rest_of_step(self, following: Iterable[bytes]) -> tuple[int, set[str]]:
        """The last line that a resume keeps, and the keys logged between the checkpoint and it.

        `following` are the record's lines after the checkpoint.
        """

        def belongs(row: Row) -> bool:
            if self.in_loop:
                return (row.meta or {}).get(AFTER_CHECKPOINT) == self.loop_position - 1
            return row.cells[STEP] == self.step and AT_FAILURE not in (row.meta or {})

        if not self.within_step:
            return self.record_line, set()
        count, keys = history.rows_following(following, belongs)
        return self.record_line + count, keys


def read_state(checkpoint: Checkpoint, rank: int = 0) -> ResumeState:
    """Runs a pickle. The checkpoint must have been verified."""
    file_name = (rank_stem(checkpoint.stem, rank) if rank else checkpoint.stem) + STATE_SUFFIX
    if file_name not in checkpoint.files:
        raise CheckpointDamagedError(
            f"{checkpoint.stem} in {checkpoint.folder} cannot be resumed from: {file_name} is missing."
        )
    stored = {"ended_loops": [], "guards_passed": {}} | pickle.loads(reader.read_bytes(checkpoint.path(file_name)))
    if "loops" not in stored:
        stored = _fields_that_format_1_lacks(stored["loop_position"], stored["loop_totals"]) | stored
    stored["loops"] = {index: Loop(*fields) for index, fields in stored["loops"].items()}
    stored["bookmark"] = Bookmark.from_stored(stored.get("bookmark"))
    stored["members"] = [SavedRecord(*fields) for fields in stored.get("members", ())]
    return ResumeState(*(stored[field] for field in ResumeState._fields))


def find_last_kept_line(folder: LogFolder, state: ResumeState) -> tuple[int, set[str], int]:
    """That line, the keys logged between the checkpoint and it, and how many of the checkpoint's rows are missing."""
    with folder.recorder.lock, activity.showing(f"reading {history.RECORD_FILE}"):
        folder.journal.use_bookmark(state.bookmark)
        line, keys = state.rest_of_step(folder.journal.lines_after(state.record_line))
        missing = max(state.record_line - folder.journal.line_number(folder.position()), 0)
    return line - missing, keys, missing


def _fields_that_format_1_lacks(loop_position: int, totals: list[int]) -> dict[str, Any]:
    """All its loops were over totals. Where each began was not kept, so it is taken to be the end of those before."""
    loops = {}
    start = 0
    for index, total in enumerate(totals):
        if total >= 0:  # not a framework's
            loops[index] = (start, start)
            start = min(max(start, total), loop_position)
    return {"loop_step": loop_position - 1, "loops": loops, "problems": []}


class Phase(enum.Enum):
    #: There is no checkpoint to go on from.
    FRESH = enum.auto()
    #: The script is on its way to where the checkpoint was saved.
    REPLAYING = enum.auto()
    TRAINING = enum.auto()


class Resume:
    #: These two are set unless the run is fresh.
    checkpoint: Checkpoint
    state: ResumeState

    def __init__(
        self,
        lease: RunLease,
        folder: LogFolder,
        position: Position,
        description: Description,
        observers: Observers,
        rank: int,
        is_finished: bool,
    ) -> None:
        self.phase = Phase.FRESH
        #: The run is finished, so this start only passes through it.
        self.is_finished = is_finished
        self.problems = ProblemLog(folder, lease.number)
        #: The newest checkpoint when this start began. The script may go back further, by loading another.
        self.newest: Checkpoint | None = None
        #: The script has restored something from the checkpoint.
        self.has_restored = False
        #: `run.steps` went on though nothing is tracked, so whatever the script had learnt is gone.
        self.went_on_empty = False
        #: Set for a batch, once its runs are open.
        self.members: MemberRecords | None = None
        self._lease = lease
        self._folder = folder
        self._position = position
        self._description = description
        self._observers = observers
        self._rank = rank
        self._lost_generators = WarnOnce(self.problems.on_restore)
        #: The last line that stays, the keys logged between the checkpoint and it, and the record's size then.
        self._line = 0
        self._kept_keys: set[str] = set()
        self._rewound_at = 0

    @property
    def is_replaying(self) -> bool:
        return self.phase is Phase.REPLAYING

    @property
    def is_replaying_to_loop(self) -> bool:
        """Otherwise the script counts its own steps, and gives no clear sign that its set-up is over."""
        return self.is_replaying and bool(self.state.loop_totals)

    @property
    def is_short_of_checkpoint(self) -> bool:
        """Whether a checkpoint that was saved just now would be of an earlier point than the run's."""
        if not self.is_replaying:
            return False
        state, position = self.state, self._position
        if 0 < len(position.loop_totals) < len(state.loop_totals):
            return True
        has_ranges = any(loop.is_range for loop in state.loops.values())
        # With a range, the step tells nothing of how far the script is. A fork's may count for itself, though.
        if has_ranges and not position.loop_totals and not self.is_at_fork_point:
            return True
        if state.loop_totals:
            return position.clock.time <= state.next_step
        return position.clock.time < state.next_step

    @property
    def resumed_from(self) -> int | None:
        return None if self.phase is Phase.FRESH else self.checkpoint.step

    @property
    def is_at_fork_point(self) -> bool:
        return self._was_forked_at(self.resumed_from)

    @property
    def changed_params(self) -> dict[str, tuple[Any, Any]]:
        """By dotted key, the value before this start or the fork, and the value now."""
        manifest = self._lease.manifest
        own = params.flatten(manifest["params"])
        parent = manifest.get("parent")
        if parent and self.is_at_fork_point:
            return {key: (old, own.get(key)) for key, old in parent["params_changed"].items()}
        attempts = [] if self.is_finished else manifest.get("earlier_attempts", [])
        earlier = params.flatten(attempts[-1].get("params") or {}) if attempts else {}
        return {key: (old, own[key]) for key, old in earlier.items() if own.get(key, old) != old}

    def record_problem(self, text: str) -> None:
        """Something that a resume does not restore. Warns once per text, and keeps it for `stored.resumes`.

        While replaying, it counts for this resume. From then on, for a resume from any later checkpoint.
        """
        if self.is_replaying:
            self.problems.on_restore(text)
        else:
            self.problems.on_save(text)

    def record_problems(self, found: list[Problem], prefix: str = "") -> None:
        for text in problems.describe(found):
            self.record_problem(prefix + text)

    def start_from_newest(self, store: CheckpointStore) -> None:
        """Without a sound checkpoint the run starts over. Only its owner may set damaged ones aside."""
        if self._lease.is_owner:
            store.recover()
        damaged: list[tuple[Checkpoint, CheckpointDamagedError]] = []
        checked: CheckedPacks = {}
        for checkpoint in reversed(resumable(scan(store.folder))):
            try:
                checkpoint.verify(checked)
                state = read_state(checkpoint)
            except CheckpointDamagedError as error:
                if not self._lease.is_owner:
                    raise
                damaged.append((checkpoint, error))
            else:
                self._set_aside(store, damaged)
                self.newest = checkpoint
                self._go_back_to(checkpoint, state)
                return
        packs.refuse_to_start_over(damaged)
        self._set_aside(store, damaged)
        self.rewind(0, 0)

    def _set_aside(self, store: CheckpointStore, damaged: list[tuple[Checkpoint, CheckpointDamagedError]]) -> None:
        for checkpoint, error in damaged:
            place = store.set_aside(checkpoint)
            self._folder.text.warn(f"{error} Falling back to the checkpoint before it. Its files are now in {place}")

    def start_from(self, checkpoint: Checkpoint | None) -> None:
        """For another rank, with the checkpoint that rank 0 has chosen."""
        self.newest = checkpoint
        if checkpoint:
            self._go_back_to(checkpoint, self._read_state(checkpoint))
        elif self._folder.position():
            self.rewind(0, 0)

    def move_to_next_step(self) -> None:
        if self.is_replaying:
            self._position.clock.time = self.state.next_step

    def restore_generators(self) -> None:
        self.has_restored = True
        rng.restore(self.state.rng, self._lost_generators)

    def go_on(self, undoes_replay: bool = True) -> None:
        """Training goes on from here. A script that counts its own steps may already be past this point."""
        if self.is_replaying:
            if undoes_replay:
                self._undo_replay()
            self.phase = Phase.TRAINING

    def go_on_from_loaded(self, checkpoint: Checkpoint) -> None:
        """The script has loaded it. Training goes on from the newest once that is loaded, else from the last loaded."""
        if not self.is_replaying or not self.newest or self._position.clock.time > self.state.next_step:
            return
        if checkpoint not in resumable([self.newest, checkpoint]):
            return
        if checkpoint.stem + STATE_SUFFIX not in checkpoint.files:
            return
        if checkpoint.stem != self.checkpoint.stem:
            if not self.is_finished:
                self._folder.text.note(f"the run goes on from {checkpoint.stem}. Later rows are superseded.")
            self._go_back_to(checkpoint, self._read_state(checkpoint))
        self._undo_replay()
        self._position.clock.time = self.state.step
        self._folder.recorder.before_next_row = self._allow_step_again
        if checkpoint.stem == self.newest.stem:
            self.phase = Phase.TRAINING

    def repeat_step(self) -> None:
        """The loop's latest turn is to come again."""
        position = self._position
        position.loop_next -= 1
        position.saved_turns = min(position.saved_turns, position.loop_next)
        if position.latest_loop:
            position.loop_step -= position.latest_loop.stride

    def rewind(self, line: int, step: int, is_announced: bool = True) -> None:
        """Makes the history what it was at that line of the record."""
        if self.is_finished:
            return
        self._folder.recorder.write_open_rows()
        with self._folder.recorder.lock:
            self._folder.journal.supersede_after(line, step)
            if is_announced:
                self.announce_rewind(step)

    def announce_rewind(self, step: int) -> None:
        self._observers.on_rewind(step, self._current_rows)

    def _current_rows(self) -> Iterator[dict[str, Any]]:
        return (row.cells for row in history.current_rows(self._folder.journal.path) if row.has_metrics)

    def _go_back_to(self, checkpoint: Checkpoint, state: ResumeState) -> None:
        self.checkpoint, self.state, self.phase = checkpoint, state, Phase.REPLAYING
        self.has_restored = False
        if not self.is_finished:
            self._rewind_to_checkpoint()
        self._folder.recorder.set_state(state.logger, self._kept_keys)

        position = self._position
        position.clock.time = state.step
        position.loop_step = state.loop_step
        position.loop_next = position.saved_turns = state.loop_position
        position.saved_totals = state.loop_totals
        position.saved_loops = state.loops
        position.guards_passed = state.guards_passed
        # A fork is there to go on where its parent stopped.
        position.ended_loops = set() if self.is_at_fork_point else set(state.ended_loops)
        position.has_numbered_a_row = False

        self.problems.begin_resume(checkpoint.step, state.problems)
        self._description.custom_data |= archive.unpack(state.custom_data)

    def _rewind_to_checkpoint(self) -> None:
        folder, state = self._folder, self.state
        self._line, self._kept_keys, missing = find_last_kept_line(folder, state)
        if missing:
            self.problems.on_restore(
                f"the record lacks the last {missing:,} rows before {self.checkpoint.stem}, "
                "so the history will have a gap."
            )
        self.rewind(self._line, state.step)
        self._rewound_at = folder.position()

    def _read_state(self, checkpoint: Checkpoint) -> ResumeState:
        """Where the run stands is rank 0's to say. Without a part of its own, another rank keeps its fresh state."""
        if self._rank and self._rank not in checkpoint.ranks:
            logger = self._folder.recorder.get_state()
            return read_state(checkpoint)._replace(record_line=0, bookmark=None, rng={}, logger=logger, layout={})
        state = read_state(checkpoint, self._rank)
        # A fork has only rank 0's rows.
        if self._rank and self._was_forked_at(checkpoint.step):
            return state._replace(record_line=0, bookmark=None)
        return state

    def _was_forked_at(self, step: int | None) -> bool:
        parent = self._lease.manifest.get("parent")
        return bool(parent and parent["step"] == step)

    def _undo_replay(self) -> None:
        """What it did to the history, the logger and the global generators."""
        folder = self._folder
        members_had_rows = self.members is not None and self.members.undo_replay()
        if members_had_rows or (not self.is_finished and folder.position() != self._rewound_at):
            folder.text.note("rows logged while setting up again are superseded: the history has the first ones.")
            self.rewind(self._line, self.state.step)
            self._rewound_at = folder.position()
        folder.recorder.set_state(self.state.logger, self._kept_keys)
        self.restore_generators()

    def _allow_step_again(self, step: int) -> None:
        """A program that saves before a step, not after it, will log that step anew. Its first row shows which."""
        if step == self.state.step and self._line != self.state.record_line:
            self.rewind(self.state.record_line, step)


class ProblemLog:
    """Tells the user what a resume cannot restore, once per text, and keeps it for `stored.resumes`."""

    def __init__(self, folder: LogFolder, attempt: int) -> None:
        #: The problems of any checkpoint that is saved from now on.
        self.of_saves: list[str] = []
        self._of_restore: list[str] = []
        self._attempt = attempt
        self._folder = folder
        self._file = AppendFile(folder.path / RESUMES_FILE, folder.text.warn_once)
        self._lock = fork_safe_lock()

    def begin_resume(self, step: int, saved_with: list[str]) -> None:
        self._append(Line(self._attempt, resumed_from=step, saved_with=saved_with))

    def on_restore(self, text: str) -> None:
        text = clean_text(redact(text))
        if self._add(text, self._of_restore):
            self._append(Line(self._attempt, on_restore=text))

    def on_save(self, text: str) -> None:
        text = clean_text(redact(text))
        if self._add(text, self.of_saves):
            self._append(Line(self._attempt, on_save=text))

    def flush(self) -> None:
        """Writes what a full disk held back."""
        with self._lock:
            self._file.drain()
            self._file.close()

    def _add(self, text: str, known: list[str]) -> bool:
        if text in known:
            return False
        if text not in self.of_saves and text not in self._of_restore:
            self._folder.text.warn(text)
        known.append(text)
        return True

    def _append(self, line: Line) -> None:
        with self._lock:
            self._file.append(line.to_bytes())
            self._file.close()
