"""Which run a callback or logger writes to, and what all that write to one run have in common."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import FrameType, SimpleNamespace
from typing import Any

from rla.errors import ConfigError, UsageError, did_you_mean
from rla.metrics.rows import Row
from rla.run import current, scope
from rla.run.lifecycle import OpenRun
from rla.run.loop import Schedule
from rla.run.progress import LatestValues
from rla.run.run import Run, start
from rla.runtime import frames
from rla.snapshot.environment import main_script
from rla.state.weights import HOLDS_WEIGHTS
from rla.store import params
from rla.store.manifest import FORMAT_VERSION
from rla.store.params import as_dict
from rla.store.paths import task_folder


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
        tracked = SimpleNamespace(state_dict=lambda: self.capture(), load_state_dict=partial(setattr, self, "saved"))
        setattr(tracked, HOLDS_WEIGHTS, True)
        return tracked


class FrameworkLog:
    """A run as the adapters share it: its rows, its reported parameters, and a slot for each model."""

    def __init__(self, run: OpenRun) -> None:
        self.run = run
        self.handle: Run = run.handle or Run(run)
        #: The frame of the `learn` or `fit` that began and has not come to its end.
        self.call: FrameType | None = None
        #: Tracked. "ends" has, for each training that came to its end, its last step and whether it stopped early.
        self.progress: dict[str, Any] = {"format_version": FORMAT_VERSION, "ends": {}}
        #: Undoes the guards on the framework's save methods.
        self.guards = contextlib.ExitStack()
        self._slots: list[Slot] = []
        self._reported: set[str] = set()
        self._latest = LatestValues(run.folder.text)
        run.observers.before_end.add(self._latest.show)

    @property
    def is_busy(self) -> bool:
        return self.call is not None and frames.is_running(self.call)

    def write(self, values: Mapping[str, Any], step: Any, show: bool, exclude: Mapping[str, Any] | None = None) -> None:
        """One row. `show` is false where the framework prints its own progress."""
        row = self.run.folder.recorder.write(values, step, {"exclude": exclude} if exclude else None)
        if row and show:
            self._latest.add(Row(row.cells_for("stdout"), None, b"", is_simple=False))

    def record_params(self, values: Mapping[str, Any]) -> None:
        """Adds to the run's parameters. The first value stays: that of the user, or of the first training."""
        run = self.run
        new = {key: value for key, value in values.items() if key not in {*run.request.params, *self._reported}}
        if not new:
            return
        self._reported |= new.keys()
        stored = {key: value for key, value in run.description.params.as_json.items() if key in new}
        changed = params.differences(stored, params.to_json({key: new[key] for key in stored}))
        changed = [key for key in changed if not run.request.is_free_to_change(key)]
        if changed and run.resume.is_replaying and not run.resume.is_at_fork_point:
            run.folder.text.warn(
                f"the run continues with other values for: {', '.join(changed)}. "
                "Give them to the run as parameters, so that a change starts a new one."
            )
        run.description.values.update(new)
        run.description.add_params(new)

    def slot_for(self, model: Any) -> Slot:
        for slot in self._slots:
            if slot.model is model:
                return slot
        slot = Slot(model)
        if self._slots:
            self.handle.track(**{f"trained_{len(self._slots) + 1}": slot.as_tracked()})
        else:
            self.handle.track(training=self.progress, trained=slot.as_tracked())
        self._slots.append(slot)
        return slot


_logs: dict[OpenRun, FrameworkLog] = {}


def log_of(run: OpenRun) -> FrameworkLog:
    if run not in _logs:
        _logs[run] = FrameworkLog(run)
        run.observers.on_end.add(lambda status: _release(run))
    return _logs[run]


def _release(run: OpenRun) -> None:
    # A finished run must not keep its models and replay buffers alive.
    log = _logs.pop(run)
    log.call = None
    log.guards.close()
    for slot in log._slots:
        Slot.__init__(slot, None)


#: Runs that a session started, with the session. Like any other run, they stay open until the process ends.
_started: list[tuple[FrameworkLog, Session]] = []


class Adapter:
    """The arguments that the callbacks and the logger share. It goes before the framework's base class."""

    def __init__(
        self,
        task: str | None = None,
        params: Any = None,
        *,
        checkpoint_every: int | None = None,
        checkpoint_seconds: float | None = 300.0,
        **options: Any,
    ) -> None:
        super().__init__()
        self._session = Session(task, params, checkpoint_every, checkpoint_seconds, options)

    @property
    def run(self) -> Run:
        return self._session.run


class Session:
    """Holds only settings until the run is needed, so that it can be pickled into a spawned process."""

    def __init__(
        self, task: str | None, params: Any, every: int | None, seconds: float | None, options: Mapping[str, Any]
    ) -> None:
        known = list(inspect.signature(start).parameters)[2:]
        for name in options.keys() - known:
            hint = did_you_mean(name, [*known, "checkpoint_every", "checkpoint_seconds"])
            raise ConfigError(f"There is no argument {name!r}.{hint}")
        if task is not None:
            task_folder(task)
        self.schedule = Schedule.of(every, seconds)
        self._task, self._params, self._options = task, as_dict(params), dict(options)
        self.log: FrameworkLog | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"log": None}

    @property
    def run(self) -> Run:
        if self.log is None:
            raise UsageError("There is no run yet: it is chosen or started when training begins.")
        return self.log.handle

    @property
    def is_open(self) -> bool:
        return self.log is not None and self.log.run.status.is_open

    @property
    def uses_current_run(self) -> bool:
        """A run that another session started belongs to an earlier experiment, as in a loop over seeds."""
        return (
            self._task is None
            and (run := current.run) is not None
            and run.status.is_open
            and not any(log.run is run for log, _ in _started)
        )

    def open(self, found: Mapping[str, Any], can_resume: bool = True, ranks: str | None = None) -> FrameworkLog:
        """`found` are the framework's hyper-parameters. Those that the user gave come first."""
        if self.log is not None and self.is_open:
            return self.log
        values = dict(found) | self._params
        if self.uses_current_run and current.run:
            if self._options:
                raise ConfigError(
                    f"{', '.join(self._options)} would have no effect on the run that is already open. "
                    "Pass it where that run starts, or name a task to start another."
                )
            self.log = log_of(current.run)
            self.log.record_params(values)
            return self.log
        scope.make_way()
        _end_idle_runs()
        script = main_script()
        options: dict[str, Any] = {"resume": "auto" if can_resume else None, "ranks": ranks} | self._options
        start(self._task or (script.stem if script else "default"), values, **options)
        assert current.run is not None
        self.log = log_of(current.run)
        _started.append((self.log, self))
        self.log.run.observers.on_end.add(self._forget)
        return self.log

    def end_own_run(self, error: BaseException) -> None:
        """Now rather than at exit: a notebook or Hydra catches the exception and goes on."""
        if self.log is not None and (self.log, self) in _started:
            self.log.run.end(error)

    def _forget(self, status: str) -> None:
        _started[:] = [entry for entry in _started if entry[0].run.status.is_open]


def _end_idle_runs() -> None:
    for log, _ in list(_started):
        if not log.is_busy:
            log.run.end(UsageError("An exception ended the training.") if log.call else None)
