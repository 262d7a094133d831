"""A run's tracked objects and variables: restoring them on a resume, and saving them in the background."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from rla.checkpoints import formats, pickles
from rla.checkpoints.by_position.restorer import PER_RANK
from rla.checkpoints.formats import AnyRestorer, restorer_for
from rla.checkpoints.listing import DEFAULT_NAME, rank_stem
from rla.checkpoints.store import Writer
from rla.errors import CheckpointError, ConfigError, did_you_mean
from rla.run.lifecycle import OpenRun
from rla.run.mistakes.left_behind import LeftBehind
from rla.run.mistakes.objects import Bindings, LateResets
from rla.run.mistakes.optax_states import ForgottenOptaxStates
from rla.run.mistakes.undone_changes import Read, UndoneChanges, list_changes
from rla.run.resume import read_state
from rla.run.snapshot_file import SnapshotFile
from rla.runtime.frames import script_frame, stack
from rla.state import graph, kinds, secrets
from rla.state.handlers.distributed import is_sharded
from rla.state.problems import Problem
from rla.state.tracker import Restorer, Tracker, holds_generator, is_generator
from rla.state.variables import Variables, is_users_function
from rla.store.params import fields_of
from rla.text import activity
from rla.text.redaction import MASK


class TrackedState:
    def __init__(self, run: OpenRun) -> None:
        self._run = run
        self._resume = run.resume
        _note_secrets(run.description.values, run.description.params.as_json)
        self._tracker = Tracker()
        self._restorer: AnyRestorer | None = None
        self._own = PerRankState(run, self._refuse)
        self._shared_file = SnapshotFile(run, self._tracker, rank=None)
        self._own_file = SnapshotFile(run, self._own.tracker, run.rank)
        self._bindings = Bindings()
        self._optax_states = ForgottenOptaxStates()
        self._left_behind = LeftBehind()
        self._undone_changes = UndoneChanges()
        self._variables: list[Variables] = []
        self._late_resets = LateResets(self._tracker, self._own.tracker)
        # Weakly: through its frames this leads to the script's `run`, which would then never seem abandoned.
        let_go = weakref.WeakMethod(self._let_go_of_frames)

        def let_go_if_alive(status: str) -> None:
            if method := let_go():
                method()

        run.observers.on_end.add(let_go_if_alive)
        for tracker in (self._tracker, self._own.tracker):
            tracker.report_later = lambda problem: run.resume.problems.on_restore(str(problem))

    def is_empty(self) -> bool:
        return self._tracker.is_empty and self._own.tracker.is_empty

    @property
    def names(self) -> set[str]:
        return {*self._tracker.objects, *self._own.tracker.objects}

    def track_per_rank(self, objects: Mapping[str, Any]) -> None:
        with self._minding_changes(lambda: objects), self._restoring():
            self._own.track(objects)
        self._bindings.add(objects, script_frame())
        self._watch_jax_arrays()
        self._restore_generators_early()

    def track(self, objects: Mapping[str, Any]) -> None:
        self._tracker.add(objects)
        self._resume.record_problems(self._bindings.copies_of_state(objects, script_frame()))
        self._bindings.add(objects, script_frame())
        with self._restoring():
            shared = self._own.take_own(objects)
        if self._resume.is_replaying:
            restorer = self._load()
            self._refuse(restorer.unknown(shared), "Track what was tracked when it was saved, or fork the run.")
            with self._minding_changes(lambda: shared), self._restoring():
                restorer.restore(shared)
        self._watch_jax_arrays()
        self._restore_generators_early()

    def track_variables(self, names: Sequence[str], exclude: Sequence[str]) -> None:
        self._add_variables(self._variables_of_caller(names, exclude))

    def follow_into_callees(self) -> None:
        """The script tracks all its variables, but its loop may be in a function that it calls."""
        whole = {variables.frame: variables for variables in self._variables if not variables.names}
        known = {variables.frame for variables in self._variables}
        frames = list(stack(script_frame())) if whole else []
        depth = next((depth for depth, frame in enumerate(frames) if frame in known), 0)
        if depth and frames[depth] in whole:
            for frame in filter(is_users_function, reversed(frames[:depth])):
                self._add_variables(whole[frames[depth]].for_callee(frame))

    def _add_variables(self, variables: Variables) -> None:
        self._variables.append(variables)
        # Each rank has variables of its own. One that is new to the run starts from those of rank 0.
        with self._minding_changes(variables.read), self._restoring():
            is_restored = bool(self._run.rank) and self._own.track_variables(variables)
            if not self._run.rank or (self._resume.is_replaying and not is_restored):
                self._tracker.add_variables(variables)
            if self._resume.is_replaying and not is_restored and not self._load().restore_variables():
                mismatch = f"Variables are tracked, but {self._resume.checkpoint.stem} has none of them."
                self._refuse(mismatch, "Track what was tracked when it was saved, or fork the run.")
        self._watch_jax_arrays()
        self._restore_generators_early()

    def read_variables(self) -> dict[str, Any]:
        """The tracked variables, as they are bound just now."""
        return {name: value for variables in self._variables for name, value in variables.read().items()}

    def keeps_changes_to(self, name: str | None) -> bool:
        """Whether the loop goes on with what a replay did to the tracked object in that variable, or else to any."""
        if self._variables:
            return False  # they are restored again
        values = ((frame.f_globals | dict(frame.f_locals)).get(name or "") for frame in stack(script_frame()))
        return name is None or any(not graph.is_atom(value) and self._tracks(value) for value in values)

    def begin_loop(self) -> None:
        self._bindings.forget_changed()
        self._bindings.find_optimizers(self._tracks)
        self._optax_states.begin(script_frame(), self._is_bound_again)
        self._watch_jax_arrays()
        for tracker in (self._tracker, self._own.tracker):
            tracker.end_set_up()
        if self._variables and all(variables.has_returned for variables in self._variables):
            self._resume.record_problem(
                f"run.track_variables was called in {self._variables[-1].frame.f_code.co_name}(), which has returned, "
                "so the loop's variables are not tracked. Call it in the function that has the loop."
            )

    def undo_later_set_up(self, knows_of_resume: bool) -> None:
        """The checkpoint came after what the script does between `track_variables` and its loop."""
        frame = script_frame()
        is_from_loop = self._resume.is_replaying_to_loop and not self._resume.is_at_fork_point
        late_resets = self._late_resets.take_problems(with_counters=not knows_of_resume)
        if not self._variables:
            self._resume.record_problems(late_resets)
        elif is_from_loop and (late_resets or any(scope.has_statements_until(frame) for scope in self._variables)):
            showing = activity.showing(f"restoring from {self._resume.checkpoint.stem}")
            with self._minding_changes(self.read_variables), showing:
                if isinstance(self._restorer, Restorer) and self._tracker.scopes:
                    self._restorer.restore_again(self._read())
                self._own.restore_again()
            self._watch_jax_arrays()

    def rehearse(self) -> None:
        shared = [] if self._run.rank else self._tracker.rehearse()
        self._resume.record_problems([*shared, *self._own.tracker.rehearse()])

    def finish_restoring(self) -> None:
        """Training goes on from here: everything the checkpoint holds must have found its object."""
        if self._resume.is_replaying:
            self._resume.went_on_empty = self.is_empty()
            # Rank 0 may track more than the others.
            if not self._run.rank:
                unclaimed = self._load().unclaimed()
                self._refuse(unclaimed, "Pass it to run.track before training goes on, or fork the run.")
            shared = self._restorer.finish() if self._restorer else []
            self._resume.record_problems([*shared, *self._own.finish_restoring()])
            self._warn_of_undone_changes()
        self._restorer = None
        self._tracker.graph.drop_unheld()  # the set-up's JAX arrays, which the restore has replaced

    def save(self, score: float | None, wait: bool, is_planned: bool = True) -> None:
        checkpointer = self._run.checkpointer
        if self._resume.is_finished:
            return
        # Before copying, so that only one copy of the state exists at a time.
        checkpointer.wait()
        checkpointer.save_in_background(DEFAULT_NAME, self._copy(), score, is_planned)
        if wait:
            checkpointer.wait()

    def save_between_steps(self, is_planned: bool = True) -> None:
        self._run.position.is_between_steps = True
        try:
            self.save(None, wait=False, is_planned=is_planned)
        finally:
            self._run.position.is_between_steps = False

    def _copy(self) -> Writer:
        """Returns what writes the copy."""
        files = [] if self._run.rank else [self._shared_file]
        files += [] if self._own.tracker.is_empty else [self._own_file]
        with activity.showing("saving a checkpoint"):
            copies = [file.copy(has_variables=bool(self._variables)) for file in files]
        found = [problem for copy in copies for problem in copy.problems]
        found += self._optax_states.problems(self._read_tracked)
        self._resume.record_problems([*found, *self._find_stale_state()])
        return functools.partial(_write_all, [copy.write for copy in copies])

    def _find_stale_state(self) -> list[Problem]:
        found = self._bindings.problems(self._is_bound_again)
        tracked = self._tracked_by_name()
        found += self._left_behind.problems(tracked, reported=[problem.path for problem in found])
        # Among all of a script's variables, a donated array may be a mere leftover.
        is_chosen = all(variables.names for variables in self._variables)
        donated = self._left_behind.donated(tracked) if is_chosen else []
        return found or donated

    def _watch_jax_arrays(self) -> None:
        self._left_behind.begin(script_frame(), self._tracked_by_name(), self._is_bound_again)

    def _tracked_by_name(self) -> dict[str, Any]:
        return self.read_variables() | self._own.tracker.objects | self._tracker.objects

    @contextlib.contextmanager
    def _restoring(self) -> Iterator[None]:
        resume = self._resume
        with contextlib.ExitStack() as stack:
            if resume.is_replaying:
                stack.enter_context(activity.showing(f"restoring from {resume.checkpoint.stem}"))
            # A fork may well start its episodes afresh.
            if resume.is_replaying_to_loop and not resume.is_at_fork_point:
                stack.enter_context(self._late_resets.restoring())
            yield

    def _variables_of_caller(self, names: Sequence[str], exclude: Sequence[str]) -> Variables:
        for name in (*names, *exclude):
            if not isinstance(name, str):
                raise ConfigError(
                    f'run.track_variables takes the names of variables, such as "obs", not a {type(name).__name__}.'
                )
        frame = script_frame()
        known = Variables(frame, (), ()).known_names()
        for name in (*names, *exclude):
            if name not in known:
                raise ConfigError(f"run.track_variables finds no variable {name!r} here.{did_you_mean(name, known)}")
        if dotted := next((name for name in names if "." in name), None):
            raise ConfigError(
                f"run.track_variables takes {dotted!r}, of another module, only when it is given no names."
            )
        return Variables(frame, names, exclude, [earlier for earlier in self._variables if earlier.frame is frame])

    def _is_bound_again(self, frame: FrameType, name: str) -> bool:
        if owner := name.rpartition(".")[0]:
            return self._tracks((frame.f_globals | dict(frame.f_locals))[owner])
        return any(variables.reaches(frame, name) for variables in self._variables)

    def _read_tracked(self) -> list[Any]:
        return [*self._tracker.objects.values(), *self._own.tracker.objects.values(), *self.read_variables().values()]

    def _tracks(self, obj: Any) -> bool:
        return self._tracker.tracks(obj) or self._own.tracker.tracks(obj)

    def _let_go_of_frames(self) -> None:
        """They keep all their variables alive."""
        self._bindings, self._optax_states = Bindings(), ForgottenOptaxStates()
        self._left_behind, self._undone_changes = LeftBehind(), UndoneChanges()
        for variables in (self._variables, self._tracker.scopes, self._own.tracker.scopes):
            variables.clear()

    def _restore_generators_early(self) -> None:
        """A program that counts its own steps gives no later sign that its set-up is over."""
        if self._resume.is_replaying and not self._resume.is_replaying_to_loop:
            self._resume.restore_generators()

    @contextlib.contextmanager
    def _minding_changes(self, read: Read) -> Iterator[None]:
        """Around a restore of the objects that `read` gives."""
        changed = self._resume.changed_params if self._resume.is_replaying else {}
        changes = list_changes(changed, self._run.description.params.as_json) if changed else []
        with self._undone_changes.restoring(changes, read):
            yield
        # Up to its loop, the script may set them again. One that counts its own steps may be training by then.
        if not self._resume.is_replaying_to_loop:
            self._warn_of_undone_changes()

    def _warn_of_undone_changes(self) -> None:
        for change, path, *_ in self._undone_changes.take():
            is_fork = self._resume.is_at_fork_point
            is_restored_at_loop = self._variables and self._resume.is_replaying_to_loop and not is_fork
            who = "the fork" if is_fork else "this start"
            where = "inside the loop" if is_restored_at_loop else "after run.track"
            self._run.folder.text.warn(
                f"{who} sets {change.key} to {change.new!r:.200}, but the checkpoint put {path} back to "
                f"{change.old!r:.200}. Set it again {where}, or keep it out of what is tracked."
            )

    def _load(self) -> AnyRestorer:
        run, resume = self._run, self._resume
        if self._restorer is None:
            checkpoint = resume.checkpoint
            if checkpoint.format.startswith("tensorflow"):
                raise CheckpointError(
                    f"{checkpoint.stem} was saved by save_checkpoint. Restore it with tester.load_checkpoint."
                )
            layout = (read_state(checkpoint) if run.rank else resume.state).layout
            self._restorer = restorer_for(self._tracker, self._read(), checkpoint.stem, layout, run.paths.root)
        return self._restorer

    def _read(self) -> Any:
        return formats.read(self._resume.checkpoint, reading=pickles.TO_RESTORE)

    def _refuse(self, mismatch: str | None, remedy: str) -> None:
        if mismatch and self._resume.is_at_fork_point:
            self._run.folder.text.warn(f"{mismatch} The fork goes on without restoring it.")
        elif mismatch:
            raise CheckpointError(f"{mismatch} {remedy}")


class PerRankState:
    """The tracked objects of which each rank has its own. They go into a file of that rank's, within the checkpoint."""

    def __init__(self, run: OpenRun, refuse: Callable[[str | None, str], None]) -> None:
        self.tracker = Tracker()
        self._run, self._refuse = run, refuse
        self._restorer: AnyRestorer | None = None

    def track(self, objects: Mapping[str, Any]) -> None:
        self.tracker.add(objects)
        self._announce()
        if restorer := self._load():
            self._refuse(restorer.unknown(objects), "Track per rank what was when it was saved, or fork the run.")
            restorer.restore(objects)

    def track_variables(self, variables: Variables) -> bool:
        """False unless they were restored."""
        self.tracker.add_variables(variables)
        self._announce()
        restorer = self._load()
        return restorer is not None and restorer.restore_variables()

    def restore_again(self) -> None:
        if isinstance(self._restorer, Restorer) and self.tracker.scopes:
            self._restorer.restore_again(self._read())

    def take_own(self, objects: Mapping[str, Any]) -> Mapping[str, Any]:
        """Of objects tracked as shared, keeps those that differ by rank, and returns what rank 0's must fill.

        Given rank 0's generators and environments, all ranks would draw the same numbers after a resume.
        """
        if not self._run.rank:
            return objects
        restorer = self._load()
        saved = {name: obj for name, obj in objects.items() if restorer and not restorer.unknown([name])}
        if sharded := {name for name, obj in objects.items() if _holds(obj, is_sharded)}:
            self._announce()
        own = {name for name, obj in objects.items() if holds_generator(obj) or _holds(obj, kinds.is_environment)}
        self.tracker.add({name: obj for name, obj in objects.items() if name in {*saved, *sharded, *own}})
        if restorer:
            restorer.restore(saved)
        return {name: obj for name, obj in objects.items() if name not in saved and not is_generator(obj)}

    def finish_restoring(self) -> list[Problem]:
        restorer, self._restorer = self._load(), None
        if restorer is None:
            return []
        self._refuse(restorer.unclaimed(), "Track it on this rank before training goes on, or fork the run.")
        return restorer.finish()

    def _announce(self) -> None:
        """So that rank 0 makes no checkpoint without this rank's part."""
        if self._run.group:
            self._run.group.expect_own_objects()

    def _load(self) -> AnyRestorer | None:
        """None unless the run is being resumed from a checkpoint in which this rank has a part."""
        run, resume = self._run, self._run.resume
        if not resume.is_replaying or run.rank not in resume.checkpoint.ranks:
            return None
        if self._restorer is None:
            source, layout = rank_stem(resume.checkpoint.stem, run.rank), resume.state.layout.get(PER_RANK, {})
            self._restorer = restorer_for(self.tracker, self._read(), source, layout, run.paths.root)
        return self._restorer

    def _read(self) -> Any:
        return formats.read(self._run.resume.checkpoint, reading=pickles.TO_RESTORE, rank=self._run.rank)


def _write_all(writers: list[Writer], prefix: Path) -> str:
    """The format is that of the shared file, which is the first."""
    formats_written = [write(prefix) for write in writers]
    return formats_written[0] if formats_written else ""


def _holds(obj: Any, is_wanted: Callable[[Any], bool]) -> bool:
    """However indirectly, as a scheduler holds the parameters of its optimizer."""
    seen, queue = {id(obj)}, [obj]
    for held in queue:
        if is_wanted(held):
            return True
        for _, member in graph.members(held):
            if id(member) not in seen and not graph.is_atom(member):
                seen.add(id(member))
                queue.append(member)
    return False


def _note_secrets(params: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
    """Tells the state engine which secrets the parameters hold. `stored` is their masked form."""
    secrets.note_parameters(text for key in params for text in _masked_texts(str(key), params[key], stored.get(key)))


def _masked_texts(key: str, value: Any, stored: Any) -> Iterator[tuple[str, str]]:
    if isinstance(stored, str):
        if MASK in stored and type(value) is str:
            yield key, value
    elif isinstance(stored, dict):
        for name, item in (fields_of(value) or {}).items():
            yield from _masked_texts(f"{key}.{name}", item, stored.get(str(name)))
    elif isinstance(stored, list) and isinstance(value, Sequence):
        for item, stored_item in zip(value, stored, strict=False):
            yield from _masked_texts(key, item, stored_item)
