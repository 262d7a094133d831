"""A run's tracked objects: restoring them on a resume, and saving them in the background."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rla.checkpoints import formats
from rla.checkpoints.listing import DEFAULT_NAME
from rla.checkpoints.tracking import parts
from rla.checkpoints.tracking.parts import Place
from rla.checkpoints.tracking.restorer import Restorer
from rla.checkpoints.tracking.tracker import Tracker
from rla.errors import CheckpointError
from rla.run.core import RunCore
from rla.run.saving.per_rank import PerRankState
from rla.run.saving.resume_state import read_state


class TrackedState:
    def __init__(self, core: RunCore) -> None:
        self._core = core
        self._tracker = Tracker(core.folder.text.trouble)
        self._restorer: Restorer | None = None
        self._own = PerRankState(core, self._object_to)

    @property
    def is_empty(self) -> bool:
        return not (self._tracker.objects or self._own.tracker.objects)

    def track_per_rank(self, objects: Mapping[str, Any]) -> None:
        self._own.track(objects)
        self._restore_generators_early()

    def track(self, objects: Mapping[str, Any]) -> None:
        self._tracker.add(objects)
        objects = self._own.take_random_ones(objects)
        if self._core.resumption is not None:
            restorer = self._load()
            self._object_to(restorer.unknown(objects), "Track what was tracked when it was saved, or fork the run.")
            before = {name: parts.settings(obj) for name, obj in objects.items() if self._core.changed_by_fork}
            restorer.restore(objects)
            for name, settings in before.items():
                self._warn_of_undone_changes(name, settings, parts.settings(objects[name]))
        self._restore_generators_early()

    def rehearse(self) -> None:
        if not self._core.rank:
            self._tracker.rehearse()
        self._own.tracker.rehearse()

    def finish_restoring(self) -> None:
        """Training goes on from here: everything the checkpoint holds must have found its object."""
        if self._core.resumption is not None:
            self._core.resumption.is_empty = not (self._tracker.objects or self._own.tracker.objects)
            # Rank 0 may track more than the others.
            if not self._core.rank:
                unclaimed = self._load().unclaimed()
                self._object_to(unclaimed, "Pass it to run.track before training goes on, or fork the run.")
            if self._restorer:
                self._restorer.check_complete()
            self._own.finish_restoring()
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

    def warn_of_unsaved_steps(self, error: BaseException | None) -> None:
        """After `break` nobody knows whether the step was complete, so the loop cannot save it."""
        core, last = self._core, self._core.position.loop_next - 1
        saved = core.resumed_from if core.saver.last_step is None else core.saver.last_step
        if (
            error is None
            and core.is_open
            and (self._tracker.objects or self._own.tracker.objects)
            and core.position.loop_totals
            and last >= 0
            and (saved is None or saved < last)
        ):
            core.folder.text.warn(
                f"the loop was left at step {last:,}, which no checkpoint holds. "
                "To keep it, call run.checkpoint() before `break`."
            )

    def _prepare(self, score: float | None, is_planned: bool) -> Callable[[], None]:
        core = self._core
        if core.rank:
            write, layout = self._own.add_to(lambda prefix: "", {})
        else:
            payload, layout = self._tracker.capture()
            write, layout = self._own.add_to(formats.pickle_writer(payload, core.request.config.framework), layout)
        return core.saver.prepare(DEFAULT_NAME, write, score, core.description.pack_custom_data(), layout, is_planned)

    def _restore_generators_early(self) -> None:
        """A program that counts its own steps gives no later sign that its set-up is over."""
        if (resumption := self._core.resumption) and not resumption.state.loop_totals:
            resumption.restore_generators()

    def _warn_of_undone_changes(self, name: str, before: dict[Place, Any], after: dict[Place, Any]) -> None:
        for key, (old, new) in self._core.changed_by_fork.items():
            if place := next((at for at, value in before.items() if value == new != old == after.get(at)), None):
                self._core.folder.text.warn(
                    f"the fork sets {key} to {new!r}, but the checkpoint put {parts.label((name, *place))} back to "
                    f"{old!r}. Set it again after run.track."
                )

    def _load(self) -> Restorer:
        resumption = self._core.resumption
        assert resumption is not None
        if self._restorer is None:
            checkpoint = resumption.checkpoint
            if checkpoint.format.startswith("tensorflow"):
                raise CheckpointError(
                    f"{checkpoint.stem} was saved by save_checkpoint. Restore it with tester.load_checkpoint."
                )
            layout = (read_state(checkpoint) if self._core.rank else resumption.state).layout
            payload = formats.read(checkpoint, lenient=False)
            self._restorer = Restorer(checkpoint.stem, payload, layout, self._core.paths.root)
        return self._restorer

    def _object_to(self, mismatch: str | None, remedy: str) -> None:
        if mismatch and self._core.is_at_fork_point:
            self._core.folder.text.warn(f"{mismatch} The fork goes on without restoring it.")
        elif mismatch:
            raise CheckpointError(f"{mismatch} {remedy}")
