"""`Experiment`: a run that is described first and started later, in the manner of labml."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any

from rla.analysis.catalog import runs
from rla.checkpoints import formats
from rla.checkpoints.listing import DEFAULT_NAME
from rla.checkpoints.retention import given_rules
from rla.config import ConfigSource, load_config
from rla.errors import CheckpointNotFoundError, ConfigError, UsageError
from rla.monitor import trial
from rla.run.lifecycle import OpenRun
from rla.run.opening.forking import find_checkpoint
from rla.run.request import RunReference, RunRequest
from rla.run.run import Run, open_for_steps
from rla.snapshot.selection import SourceOptions
from rla.store.params import as_dict
from rla.store.paths import DEFAULT_ROOT, PathLike, absolute, task_folder
from rla.stored import naming
from rla.stored.reading.notes import as_name, as_tags
from rla.stored.run import StoredRun, missing_batch, shared_paths

__all__ = ["Experiment"]


class Experiment(Run):
    """A `Run` of the task `name`, once started. `is_log_python_file` lets `save_progress` write into the script."""

    def __init__(
        self,
        name: str,
        python_file: PathLike,
        comment: str = "",
        check_repo_dirty: bool = False,
        *,
        is_log_python_file: bool = False,
        params: Any = None,
        root: PathLike = DEFAULT_ROOT,
        config: ConfigSource = None,
        keep: int | None = 3,
    ) -> None:
        task_folder(name)
        self._script = absolute(python_file)
        if not self._script.is_file():
            raise ConfigError(f"python_file must be the script, and {self._script} is no file. Pass __file__.")
        if check_repo_dirty:
            trial.check_committed(self._script)
        values = as_dict(params) | ({"comment": str(comment)} if comment else {})
        source = SourceOptions(self._script.parent, [self._script])
        self._request = RunRequest(name, values, absolute(root), load_config(config), (), source)
        self._retention = given_rules("keep", keep, None, None)
        self._annotates_script = is_log_python_file
        self._early_objects: dict[str, Any] = {}
        self._session: Any = None
        self._started: OpenRun | None = None

    def __repr__(self) -> str:
        return (
            f"<Experiment {self._request.task} {self._started.paths.record_date if self._started else 'not started'}>"
        )

    @property
    def _open(self) -> OpenRun:
        if self._started is None:
            raise UsageError("The experiment has no run yet. Call start() or start_train() first.")
        return self._started

    @_open.setter
    def _open(self, run: OpenRun) -> None:
        self._started = run

    @property
    def name(self) -> str | None:
        """The run's own, not the task's. It can be assigned before the start too, and so can `tags`."""
        return self._started.labels.name if self._started else self._request.name

    @name.setter
    def name(self, name: str | None) -> None:
        if self._started:
            self._started.labels.set_name(name)
        else:
            self._request = self._request._replace(name=as_name(name))

    @property
    def tags(self) -> tuple[str, ...]:
        return self._started.labels.tags if self._started else self._request.tags

    @tags.setter
    def tags(self, tags: str | Iterable[str]) -> None:
        if self._started:
            self._started.labels.set_tags(tags)
        else:
            self._request = self._request._replace(tags=as_tags(tags))

    def track(self, /, **objects: Any) -> None:
        """As for any run. Before the start too, and then the start restores them."""
        if self._started:
            super().track(**objects)
        else:
            self._early_objects |= objects

    def start(self, run: RunReference | int | None = None, checkpoint: str | int | None = None) -> Experiment:
        """Starts a fresh run, or one that branches from an earlier run's checkpoint.

        `run` is a record date, a name, or -1 for the newest run that has a checkpoint. `checkpoint` is a step, "best",
        or by default the latest.
        """
        if self._started:
            raise UsageError("The experiment has already started. Make a new Experiment for another run.")
        request = self._request
        if run is not None or checkpoint is not None:
            request = request._replace(fork=self._earlier(run), fork_at=_which(checkpoint))
        super().__init__(open_for_steps(request, self._retention))
        if self._annotates_script:
            trial.scripts[self._open] = self._script
        if self._early_objects:
            self.track(**self._early_objects)
        return self

    def start_train(self, session: Any = None, is_init: bool = True) -> Experiment:
        """Starts fresh, or else from the newest checkpoint. A TF1 `session` is initialised or restored."""
        self.start(None if is_init else -1)
        self._session = session
        if session is not None:
            with _as_default(session):
                if is_init:
                    session.run([variable.initializer for variable in session.graph.get_collection("variables")])
                else:
                    self._open.checkpointer.load_object(DEFAULT_NAME, "latest", None, None, may_resume=True)
        return self

    def start_replay(self, session: Any = None) -> tuple[int, Any]:
        """Restores the newest checkpoint into `session` or the tracked objects, and returns `(step, object)`.

        It starts no run and writes nothing.
        """
        parent = find_checkpoint(shared_paths(self._earlier(None)), "latest")
        with _as_default(session):
            payload = formats.read(parent.checkpoint, self._early_objects or None)
        return parent.checkpoint.step, payload

    def save_checkpoint(self) -> None:
        """The session of `start_train`, or else the tracked objects. On disk when it returns."""
        if self._session is None:
            self.checkpoint(wait=True)
        else:
            self._open.check_can_save("save_checkpoint")
            with _as_default(self._session):
                self._open.checkpointer.save_object(None, DEFAULT_NAME)

    def _earlier(self, run: RunReference | int | None) -> StoredRun:
        root, task = self._request.root, self._request.task
        if isinstance(run, StoredRun):
            return run
        if not isinstance(run, int | None):
            return StoredRun(naming.find_run(root, task, run, takes_batch=True))
        of_task = runs(root, task) if root.is_dir() else ()
        saved = [stored for stored in of_task if missing_batch(stored) or stored.checkpoints()]
        if not -len(saved) <= (index := -1 if run is None else run) < len(saved):
            raise CheckpointNotFoundError(
                f"{len(saved)} runs of {task!r} under {root} have a checkpoint, so there is no run {index} "
                "to go on from. Start fresh, with start() or start_train()."
            )
        return saved[index]


def _which(checkpoint: str | int | None) -> str | int:
    return "latest" if checkpoint is None or checkpoint == -1 else checkpoint


def _as_default(session: Any) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if session is None else session.as_default()
