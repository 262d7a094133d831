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


class TrackedState:
    def __init__(self, core: RunCore) -> None:
        self._core = core
        self._tracker = Tracker(core.folder.text.trouble)
        self._restorer: Restorer | None = None

    def track(self, objects: Mapping[str, Any]) -> None:
        self._tracker.add(objects)
        if (resumption := self._core.resumption) is not None:
            restorer = self._load()
            self._object_to(restorer.unknown(objects), "Track what was tracked when it was saved, or fork the run.")
            before = {name: parts.settings(obj) for name, obj in objects.items() if self._core.changed_by_fork}
            restorer.restore(objects)
            for name, settings in before.items():
                self._warn_of_undone_changes(name, settings, parts.settings(objects[name]))
            if not resumption.state.loop_totals:
                # A program that counts its own steps gives no later sign that its set-up is over.
                resumption.restore_generators()

    def rehearse(self) -> None:
        self._tracker.rehearse()

    def finish_restoring(self) -> None:
        """Training goes on from here: everything the checkpoint holds must have found its object."""
        if self._core.resumption is not None:
            restorer = self._load()
            self._object_to(restorer.unclaimed(), "Pass it to run.track before training goes on, or fork the run.")
            restorer.check_complete()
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
            and self._tracker.objects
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
        payload, layout = self._tracker.capture()
        write = formats.pickle_writer(payload, core.request.config.framework)
        return core.saver.prepare(DEFAULT_NAME, write, score, core.description.pack_custom_data(), layout, is_planned)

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
            self._restorer = Restorer(
                checkpoint.stem, formats.read(checkpoint, lenient=False), resumption.state.layout, self._core.paths.root
            )
        return self._restorer

    def _object_to(self, mismatch: str | None, remedy: str) -> None:
        if mismatch and self._core.is_at_fork_point:
            self._core.folder.text.warn(f"{mismatch} The fork goes on without restoring it.")
        elif mismatch:
            raise CheckpointError(f"{mismatch} {remedy}")
