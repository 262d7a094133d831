"""Which run a callback or logger writes to: the current one, or one that it starts."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from rla.checkpoints.retention import count_or_none
from rla.errors import ConfigError, UsageError, did_you_mean
from rla.integrations.attachment import Attachment, attach
from rla.run import current
from rla.run.handle import Run
from rla.run.reporting import scope
from rla.snapshot.environment import main_script
from rla.starting import start
from rla.store import params as stored_params
from rla.store.paths import task_folder

#: Runs that a session started, with the session. Like any other run, they stay open until the process ends.
_started: list[tuple[Attachment, Session]] = []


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
        if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
            raise ConfigError(f"checkpoint_seconds must be a number above 0 or None, not {seconds!r}.")
        self.every, self.seconds = count_or_none("checkpoint_every", every), seconds
        self._task, self._params, self._options = task, stored_params.as_dict(params), dict(options)
        self.attachment: Attachment | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"attachment": None}

    @property
    def run(self) -> Run:
        if self.attachment is None:
            raise UsageError("There is no run yet: it is chosen or started when training begins.")
        return self.attachment.run

    @property
    def is_open(self) -> bool:
        return self.attachment is not None and self.attachment.core.is_open

    @property
    def uses_current_run(self) -> bool:
        """A run that another session started belongs to an earlier experiment, as in a loop over seeds."""
        return (
            self._task is None
            and (core := current.run) is not None
            and core.is_open
            and not any(attachment.core is core for attachment, _ in _started)
        )

    def open(self, found: Mapping[str, Any], can_resume: bool = True, ranks: str | None = None) -> Attachment:
        """`found` are the framework's hyper-parameters. Those that the user gave come first."""
        if self.attachment is not None and self.is_open:
            return self.attachment
        values = dict(found) | self._params
        if self.uses_current_run and current.run:
            if self._options:
                raise ConfigError(
                    f"{', '.join(self._options)} would have no effect on the run that is already open. "
                    "Pass it where that run starts, or name a task to start another."
                )
            self.attachment = attach(current.run)
            self.attachment.record_params(values)
            return self.attachment
        scope.make_way()
        _end_idle_runs()
        script = main_script()
        options: dict[str, Any] = {"resume": "auto" if can_resume else None, "ranks": ranks} | self._options
        start(self._task or (script.stem if script else "default"), values, **options)
        assert current.run is not None
        self.attachment = attach(current.run)
        _started.append((self.attachment, self))
        self.attachment.core.after_end.append(self._forget)
        return self.attachment

    def end_own_run(self, error: BaseException) -> None:
        """Now rather than at exit: a notebook or Hydra catches the exception and goes on."""
        if self.attachment is not None and (self.attachment, self) in _started:
            self.attachment.core.end(error)

    def _forget(self) -> None:
        _started[:] = [entry for entry in _started if entry[0].core.is_open]


def _end_idle_runs() -> None:
    for attachment, _ in list(_started):
        if not attachment.is_busy:
            attachment.core.end(UsageError("An exception ended the training.") if attachment.call else None)
