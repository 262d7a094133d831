"""What all callbacks and loggers that write to one run have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from types import FrameType, SimpleNamespace
from typing import Any

from rla.integrations import frames
from rla.metrics.rows import Row
from rla.run.core import RunCore
from rla.run.handle import Run
from rla.run.stepping.progress import LatestValues
from rla.store import params
from rla.store.manifest import FORMAT_VERSION


class Slot:
    """Stands for a model among the run's tracked objects. The framework's adapter fills and empties it."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.saved: dict[str, Any] | None = None
        self.capture: Callable[[], dict[str, Any]] = lambda: self.saved or {}
        #: For the adapter's own use, from one training of the model to the next.
        self.notes: dict[str, Any] = {}

    def as_tracked(self) -> SimpleNamespace:
        """The tracker takes rla's own classes for handles, and would save nothing of them."""
        return SimpleNamespace(state_dict=lambda: self.capture(), load_state_dict=partial(setattr, self, "saved"))


class Attachment:
    def __init__(self, core: RunCore) -> None:
        self.core = core
        self.run: Run = core.handle or Run(core)
        #: The frame of the `learn` or `fit` that began and has not come to its end.
        self.call: FrameType | None = None
        #: Tracked. "ends" has, for each training that came to its end, its last step and whether it stopped early.
        self.progress: dict[str, Any] = {"format_version": FORMAT_VERSION, "ends": {}}
        self._slots: list[Slot] = []
        self._reported: set[str] = set()
        self._latest = LatestValues(core.folder.text)
        core.before_end.append(self._latest.show)

    @property
    def is_busy(self) -> bool:
        return self.call is not None and frames.is_running(self.call)

    def write(self, values: Mapping[str, Any], step: Any, show: bool, exclude: Mapping[str, Any] | None = None) -> None:
        """One row. `show` is false where the framework prints its own progress."""
        row = self.core.folder.recorder.write(values, step, {"exclude": exclude} if exclude else None)
        if row and show:
            self._latest.add(Row(row.cells_for("stdout"), None, b"", is_simple=False))

    def record_params(self, values: Mapping[str, Any]) -> None:
        """Adds to the run's parameters. The first value stays: that of the user, or of the first training."""
        core = self.core
        new = {key: value for key, value in values.items() if key not in {*core.request.params, *self._reported}}
        if not new:
            return
        self._reported |= new.keys()
        stored = {key: value for key, value in core.description.params.as_json.items() if key in new}
        changed = params.differences(stored, params.to_json({key: new[key] for key in stored}))
        changed = [key for key in changed if not core.request.is_free_to_change(key)]
        if changed and core.resumption and not core.is_at_fork_point:
            core.folder.text.warn(
                f"the run continues with other values for: {', '.join(changed)}. "
                "Give them to the run as parameters, so that a change starts a new one."
            )
        core.params.update(new)
        core.description.add_params(new)

    def slot_for(self, model: Any) -> Slot:
        for slot in self._slots:
            if slot.model is model:
                return slot
        slot = Slot(model)
        if self._slots:
            self.run.track(**{f"trained_{len(self._slots) + 1}": slot.as_tracked()})
        else:
            self.run.track(training=self.progress, trained=slot.as_tracked())
        self._slots.append(slot)
        return slot


_attachments: dict[RunCore, Attachment] = {}


def attach(core: RunCore) -> Attachment:
    if core not in _attachments:
        _attachments[core] = Attachment(core)
        core.after_end.append(lambda: _detach(core))
    return _attachments[core]


def _detach(core: RunCore) -> None:
    # A finished run must not keep its models and replay buffers alive.
    attachment = _attachments.pop(core)
    attachment.call = None
    for slot in attachment._slots:
        Slot.__init__(slot, None)
