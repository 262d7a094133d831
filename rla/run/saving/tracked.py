"""A run's tracked objects and variables: restoring them on a resume, and saving them in the background."""

from __future__ import annotations

import contextlib
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

from rla.checkpoints import formats, pickles
from rla.checkpoints.listing import DEFAULT_NAME
from rla.checkpoints.restoring import AnyRestorer, restorer_for
from rla.errors import CheckpointError, ConfigError, did_you_mean
from rla.run.core import RunCore
from rla.run.saving.given_secrets import note_secrets
from rla.run.saving.late_resets import LateResets
from rla.run.saving.per_rank import PerRankState
from rla.run.saving.rebinding import Bindings, script_frame
from rla.run.saving.resume_state import read_state
from rla.state import graph, problems
from rla.state.problems import Problem
from rla.state.tracker import Restorer, Tracker
from rla.state.variables import Variables, is_users_function


class TrackedState:
    def __init__(self, core: RunCore) -> None:
        self._core = core
        note_secrets(core.params, core.description.params.as_json)
        self._tracker = Tracker()
        self._restorer: AnyRestorer | None = None
        self._own = PerRankState(core, self._object_to)
        self._bindings = Bindings()
        self._variables: list[Variables] = []
        self._late_resets = LateResets(self._tracker, self._own.tracker)
        # Weakly: through its frames this leads to the script's `run`, which would then never seem abandoned.
        let_go = weakref.WeakMethod(self._let_go_of_frames)

        def let_go_if_alive() -> None:
            if method := let_go():
                method()

        core.after_end.append(let_go_if_alive)
        for tracker in (self._tracker, self._own.tracker):
            tracker.report_later = lambda problem: core.problems.on_restore(str(problem))

    @property
    def is_empty(self) -> bool:
        return self._tracker.is_empty and self._own.tracker.is_empty

    @property
    def names(self) -> set[str]:
        return {*self._tracker.objects, *self._own.tracker.objects}

    def track_per_rank(self, objects: Mapping[str, Any]) -> None:
        with self._restoring():
            self._own.track(objects)
        self._bindings.add(objects, script_frame())
        self._restore_generators_early()

    def track(self, objects: Mapping[str, Any]) -> None:
        self._tracker.add(objects)
        self._record(self._bindings.copies_of_state(objects, script_frame()))
        self._bindings.add(objects, script_frame())
        with self._restoring():
            shared = self._own.take_own(objects)
        if self._core.resumption is not None:
            restorer = self._load()
            self._object_to(restorer.unknown(shared), "Track what was tracked when it was saved, or fork the run.")
            before = self._settings_if_changed(shared)
            with self._restoring():
                restorer.restore(shared)
            self._warn_of_undone_changes(before, shared)
        self._restore_generators_early()

    def track_variables(self, names: Sequence[str], exclude: Sequence[str]) -> None:
        self._add_variables(self._variables_of_caller(names, exclude))

    def follow_into_callees(self) -> None:
        """The script tracks all its variables, but its loop may be in a function that it calls."""
        whole = {variables.frame: variables for variables in self._variables if not variables.names}
        known = {variables.frame for variables in self._variables}
        frames = [frame for frame, _ in traceback.walk_stack(script_frame())] if whole else []
        depth = next((depth for depth, frame in enumerate(frames) if frame in known), 0)
        if depth and frames[depth] in whole:
            for frame in filter(is_users_function, reversed(frames[:depth])):
                self._add_variables(whole[frames[depth]].for_callee(frame))

    def _add_variables(self, variables: Variables) -> None:
        self._variables.append(variables)
        before = self._settings_if_changed(variables.read())
        # Each rank has variables of its own. One that is new to the run starts from those of rank 0.
        with self._restoring():
            is_restored = bool(self._core.rank) and self._own.track_variables(variables)
            if not self._core.rank or (self._core.resumption and not is_restored):
                self._tracker.add_variables(variables)
            if self._core.resumption and not is_restored and not self._load().restore_variables():
                mismatch = f"Variables are tracked, but {self._core.resumption.checkpoint.stem} has none of them."
                self._object_to(mismatch, "Track what was tracked when it was saved, or fork the run.")
        self._warn_of_undone_changes(before, variables.read())
        self._restore_generators_early()

    def read_variables(self) -> dict[str, Any]:
        """The tracked variables, as they are bound just now."""
        return {name: value for variables in self._variables for name, value in variables.read().items()}

    def begin_loop(self) -> None:
        self._bindings.forget_changed()
        self._bindings.find_optimizers(self._tracks)
        for tracker in (self._tracker, self._own.tracker):
            tracker.end_set_up()
        if self._variables and all(variables.has_returned for variables in self._variables):
            self._core.record_problem(
                f"run.track_variables was called in {self._variables[-1].frame.f_code.co_name}(), which has returned, "
                "so the loop's variables are not tracked. Call it in the function that has the loop."
            )

    def undo_later_set_up(self, knows_of_resume: bool) -> None:
        """The checkpoint came after what the script does between `track_variables` and its loop."""
        core, frame = self._core, script_frame()
        is_from_loop = core.resumption and core.resumption.state.loop_totals and not core.is_at_fork_point
        late_resets = self._late_resets.take_problems(with_counters=not knows_of_resume)
        if not self._variables:
            self._record(late_resets)
        elif is_from_loop and (late_resets or any(scope.has_statements_until(frame) for scope in self._variables)):
            if isinstance(self._restorer, Restorer) and self._tracker.scopes:
                self._restorer.restore_again(self._read())
            self._own.restore_again()

    def rehearse(self) -> None:
        shared = [] if self._core.rank else self._tracker.rehearse()
        self._record([*shared, *self._own.tracker.rehearse()])

    def finish_restoring(self) -> None:
        """Training goes on from here: everything the checkpoint holds must have found its object."""
        if self._core.resumption is not None:
            self._core.resumption.is_empty = self.is_empty
            # Rank 0 may track more than the others.
            if not self._core.rank:
                unclaimed = self._load().unclaimed()
                self._object_to(unclaimed, "Pass it to run.track before training goes on, or fork the run.")
            shared = self._restorer.finish() if self._restorer else []
            self._record([*shared, *self._own.finish_restoring()])
        self._core.resumption = self._restorer = None

    def save(self, score: float | None, wait: bool, is_planned: bool = True) -> None:
        core = self._core
        # Before copying, so that only one copy of the state exists at a time.
        core.saver.wait()
        core.saver.start(self._prepare(score, is_planned))
        if wait:
            core.saver.wait()

    def save_between_steps(self, is_planned: bool = True) -> None:
        self._core.position.is_between_steps = True
        try:
            self.save(None, wait=False, is_planned=is_planned)
        finally:
            self._core.position.is_between_steps = False

    def _prepare(self, score: float | None, is_planned: bool) -> Callable[[], None]:
        core = self._core
        shared = None if core.rank else self._tracker.capture()
        own = None if self._own.tracker.is_empty else self._own.tracker.capture()
        found = [problem for snapshot in (shared, own) if snapshot for problem in snapshot.problems]
        self._record([*found, *self._bindings.problems(self._is_bound_again)])
        write_shared = formats.pickle_writer(shared, core.request.config.framework) if shared else lambda prefix: ""
        write = self._own.add_to(write_shared, own)
        return core.saver.prepare(DEFAULT_NAME, write, score, core.description.pack_custom_data(), {}, is_planned)

    def _restoring(self) -> contextlib.AbstractContextManager[None]:
        """A fork may well start its episodes afresh."""
        resumption = self._core.resumption
        is_watched = resumption and resumption.state.loop_totals and not self._core.is_at_fork_point
        return self._late_resets.restoring() if is_watched else contextlib.nullcontext()

    def _record(self, found: list[Problem]) -> None:
        for text in problems.describe(found):
            self._core.record_problem(text)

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

    def _tracks(self, obj: Any) -> bool:
        return self._tracker.tracks(obj) or self._own.tracker.tracks(obj)

    def _let_go_of_frames(self) -> None:
        """They keep all their variables alive."""
        self._bindings = Bindings()
        for variables in (self._variables, self._tracker.scopes, self._own.tracker.scopes):
            variables.clear()

    def _restore_generators_early(self) -> None:
        """A program that counts its own steps gives no later sign that its set-up is over."""
        if (resumption := self._core.resumption) and not resumption.state.loop_totals:
            resumption.restore_generators()

    def _settings_if_changed(self, objects: Mapping[str, Any]) -> dict[str, Any]:
        return graph.find_constants(objects) if self._core.changed_params and self._core.resumption else {}

    def _warn_of_undone_changes(self, before: dict[str, Any], objects: Mapping[str, Any]) -> None:
        after = self._settings_if_changed(objects)
        who = "the fork" if self._core.is_at_fork_point else "this start"
        for key, (old, new) in self._core.changed_params.items():
            if path := next((at for at, value in before.items() if value == new != old == after.get(at)), None):
                self._core.folder.text.warn(
                    f"{who} sets {key} to {new!r}, but the checkpoint put {path} back to {old!r}. "
                    "Set it again after run.track."
                )

    def _load(self) -> AnyRestorer:
        core, resumption = self._core, self._core.resumption
        assert resumption is not None
        if self._restorer is None:
            checkpoint = resumption.checkpoint
            if checkpoint.format.startswith("tensorflow"):
                raise CheckpointError(
                    f"{checkpoint.stem} was saved by save_checkpoint. Restore it with tester.load_checkpoint."
                )
            layout = (read_state(checkpoint) if core.rank else resumption.state).layout
            self._restorer = restorer_for(self._tracker, self._read(), checkpoint.stem, layout, core.paths.root)
        return self._restorer

    def _read(self) -> Any:
        assert self._core.resumption is not None
        return formats.read(self._core.resumption.checkpoint, reading=pickles.TO_RESTORE)

    def _object_to(self, mismatch: str | None, remedy: str) -> None:
        if mismatch and self._core.is_at_fork_point:
            self._core.folder.text.warn(f"{mismatch} The fork goes on without restoring it.")
        elif mismatch:
            raise CheckpointError(f"{mismatch} {remedy}")
