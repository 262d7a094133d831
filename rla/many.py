"""`rla.start_many`, and the runs that it returns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType, TracebackType
from typing import Any, NoReturn, overload

from rla.analysis.catalog import Runs
from rla.distributed.launch import SEPARATE, TOGETHER, read_mode
from rla.errors import ConfigError, RunNotFoundError, StorageError, did_you_mean
from rla.run.batch.member import Member
from rla.run.batch.members import Members
from rla.run.batch.opening import MemberOpener, warn_of_stranded_runs
from rla.run.batch.product import Axes, count_runs, read_axes
from rla.run.loop import Steps
from rla.run.opening.choice import find_stored
from rla.run.request import RunReference, RunRequest
from rla.run.run import Run, as_row, open_for_steps, read_options, receive, start
from rla.store import batches
from rla.store.manifest import read_manifest
from rla.store.params import flatten as flatten_params
from rla.store.params import overlaps, to_json
from rla.store.paths import RunPaths
from rla.stored.run import StoredRun

_OF_THE_BATCH = ("track", "track_variables", "steps", "end_loop", "checkpoint", "finish")


class BatchMember:
    """One of the runs of `rla.start_many`. It logs like a `Run`, and leaves the loop and checkpoints to its batch."""

    def __init__(self, batch: RunBatch, member: Member) -> None:
        self._batch = batch
        self._member = member

    def __repr__(self) -> str:
        return f"<Run {self.task} {self.record_date}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """In the process that receives it, the run is attached."""
        run, member = self._batch._open, self._member
        views, step, folder = list(run.request.config.views), member.clock.time, str(member.folder.path)
        if member.is_away:
            return receive, (str(run.paths.log), views, step, folder, member.description.params.as_json)
        return receive, (str(self.log_dir), views, step, folder if run.opening.is_finished else None)

    def __deepcopy__(self, memo: object) -> BatchMember:
        return self

    def __getattr__(self, name: str) -> NoReturn:
        hint = f" The runs of start_many share it: call runs.{name}(...)." if name in _OF_THE_BATCH else ""
        raise AttributeError(f"One run of a batch has no attribute {name!r}.{hint}")

    def log(self, values: Mapping[str, Any], step: Any = None) -> None:
        """Writes one row of this run. A given `step` becomes its current one."""
        batch = self._batch
        batch._open.status.check_not_ended("run.log")
        batch._members.write(self._member, as_row(values), step)
        batch._after_rows([self._member], is_step_given=step is not None)

    def log_series(self, values: Any, steps: Any) -> None:
        """As `Run.log_series`."""
        from rla.metrics.series import Series, flatten

        batch, call = self._batch, "run.log_series"
        batch._open.status.check_not_ended(call)
        series = Series.of(flatten(values, call), steps, call)
        if len(series.steps):
            batch._members.write_series(self._member, series)
            batch._after_rows([self._member], is_step_given=True)

    def log_image(self, key: str, image: Any, step: Any = None, *, layout: str | None = None) -> Path | None:
        """As `logger.log_image`."""
        with self._member.files():
            return self._member.media.image(key, image, self._step_of_media("run.log_image", step), layout)

    def log_figure(self, key: str, figure: Any = None, step: Any = None, *, close: bool = True) -> Path | None:
        """As `logger.log_figure`."""
        with self._member.files():
            return self._member.media.figure(key, figure, self._step_of_media("run.log_figure", step), close)

    def log_video(
        self, key: str, frames: Iterable[Any], step: Any = None, *, fps: float = 30, layout: str | None = None
    ) -> Path | None:
        """As `logger.log_video`."""
        with self._member.files():
            return self._member.media.video(key, frames, self._step_of_media("run.log_video", step), fps, layout)

    @property
    def step(self) -> int:
        self._batch._run._mistakes.has_asked_for_step = True
        return self._member.clock.time

    @property
    def resumed_from(self) -> int | None:
        return self._batch.resumed_from

    @property
    def is_replaying(self) -> bool:
        return self._batch.is_replaying

    @property
    def task(self) -> str:
        return self._member.paths.task_name(self._batch.task)

    @property
    def name(self) -> str | None:
        """As `Run.name`. At first all runs of the batch have the same."""
        return self._member.labels.name

    @name.setter
    def name(self, name: str | None) -> None:
        self._member.labels.set_name(name)

    @property
    def tags(self) -> tuple[str, ...]:
        """As `Run.tags`."""
        return self._member.labels.tags

    @tags.setter
    def tags(self, tags: str | Iterable[str]) -> None:
        self._member.labels.set_tags(tags)

    @property
    def params(self) -> dict[str, Any]:
        """The shared ones, with this run's values of `over`. What is assigned to it is stored with the run."""
        return self._member.params

    @property
    def record_date(self) -> str:
        return self._member.paths.record_date

    @property
    def log_dir(self) -> Path:
        return self._member.paths.log

    @property
    def code_dir(self) -> Path:
        return self._batch.code_dir

    @property
    def checkpoint_dir(self) -> Path:
        return self._batch.checkpoint_dir

    @property
    def results_dir(self) -> Path:
        return self._member.directory("results")

    @property
    def tmp_data_dir(self) -> Path:
        return self._member.directory("tmp_data")

    @property
    def hyperparameter_dir(self) -> Path:
        return self._member.directory("hyperparameter")

    def _step_of_media(self, call: str, step: Any) -> Any:
        self._batch._open.status.check_not_ended(call)
        return self._member.clock.time if step is None else step


class RunBatch(Sequence[BatchMember]):
    """The runs of `rla.start_many`, in order. As a context manager, it records how the block ended."""

    def __init__(self, run: Run, members: Members, task: str, params: dict[str, Any]) -> None:
        self._run = run
        self._open = run._open
        self._members = members
        self._task = task
        self._params = params
        self._fronts = [BatchMember(self, member) for member in members.all]

    def __repr__(self) -> str:
        return f"<RunBatch of {len(self)} runs, {self._task} {self._open.paths.record_date}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("The runs of start_many cannot be pickled together. Give a worker one of them: runs[i].")

    def __deepcopy__(self, memo: object) -> RunBatch:
        return self

    def __setattr__(self, key: str, value: Any) -> None:
        # As a plain attribute, it would never be stored.
        if key in ("name", "tags"):
            raise AttributeError(f"Each run of a batch has its own {key}. Assign to runs[i].{key}.")
        super().__setattr__(key, value)

    def __len__(self) -> int:
        return len(self._fronts)

    def __iter__(self) -> Iterator[BatchMember]:
        return iter(self._fronts)

    @overload
    def __getitem__(self, index: int) -> BatchMember: ...
    @overload
    def __getitem__(self, index: slice) -> list[BatchMember]: ...
    def __getitem__(self, index: int | slice) -> BatchMember | list[BatchMember]:
        return self._fronts[index]

    def __enter__(self) -> RunBatch:
        self._run.__enter__()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._run.__exit__(kind, error, traceback)

    def log(self, values: Any, step: Any = None) -> None:
        """Writes one row of each run. The leading axis of an array is the run, and a scalar goes to all."""
        from rla.run.batch.rows import split_by_run, steps_by_run

        self._open.status.check_not_ended("runs.log")
        rows = split_by_run(values, len(self))
        steps = steps_by_run(step, len(self))
        for member, row, own_step in zip(self._members.all, rows, steps, strict=True):
            self._members.write(member, row, own_step)
        self._after_rows(self._members.all, is_step_given=step is not None)

    def log_series(self, values: Any, steps: Any) -> None:
        """Writes a row per run and step. Leaves have the shape [run, time], and `steps` is [time] or [run, time]."""
        from rla.metrics.series import Series, flatten

        call = "runs.log_series"
        self._open.status.check_not_ended(call)
        by_run = Series.per_run(flatten(values, call), steps, len(self), call)
        if len(by_run[0].steps):
            for member, series in zip(self._members.all, by_run, strict=True):
                self._members.write_series(member, series)
            self._after_rows(self._members.all, is_step_given=True)

    def track(self, /, **objects: Any) -> None:
        """As `Run.track`. One checkpoint holds the state of all runs."""
        self._run.track(**objects)

    def track_variables(self, *names: str, exclude: Iterable[str] = ()) -> None:
        """As `Run.track_variables`."""
        self._run.track_variables(*names, exclude=exclude)

    def steps(
        self, total: int | range, checkpoint_every: int | None = None, *, checkpoint_seconds: float | None = None
    ) -> Steps:
        """As `Run.steps`."""
        return self._run.steps(total, checkpoint_every, checkpoint_seconds=checkpoint_seconds)

    def end_loop(self) -> None:
        """As `Run.end_loop`."""
        self._run.end_loop()

    def checkpoint(self, score: Any = None, wait: bool = False) -> None:
        """As `Run.checkpoint`. `score` is one number for all runs."""
        self._run.checkpoint(score, wait)

    def finish(self) -> None:
        """Waits for the last checkpoint and ends all runs. Exit does this too."""
        self._run.finish()

    def stored(self) -> Runs:
        """These runs as `rla.runs` gives them just now, for a plot or a table. Without any that has been removed."""
        return Runs(map(StoredRun, filter(None, batches.find_members(self._open.paths))))

    @property
    def step(self) -> int:
        """The step that was last set or given. After a resume, the first that remains. Setting it sets every run's."""
        return self._run.step

    @step.setter
    def step(self, step: Any) -> None:
        self._run.step = step
        for member in self._members.all:
            member.clock.set_time(self._open.position.clock.time)

    @property
    def resumed_from(self) -> int | None:
        return self._run.resumed_from

    @property
    def is_replaying(self) -> bool:
        return self._run.is_replaying

    @property
    def task(self) -> str:
        return self._task

    @property
    def params(self) -> Mapping[str, Any]:
        """Those that all runs share. To store another, assign to `runs[i].params`."""
        return MappingProxyType(self._params)

    @property
    def code_dir(self) -> Path:
        return self._run.code_dir

    @property
    def checkpoint_dir(self) -> Path:
        return self._run.checkpoint_dir

    @property
    def results_dir(self) -> Path:
        """For files about all runs, such as a figure."""
        return self._run.results_dir

    def _after_rows(self, members: Sequence[Member], is_step_given: bool) -> None:
        self._members.take_step_of(members, is_step_given)
        if is_step_given and self._open.resume.is_replaying:
            self._run._mistakes.check_step()
        self._members.show_if_due()


def start_many(task: str, params: Any = None, *, over: Mapping[str, Iterable[Any]], **options: Any) -> RunBatch:
    """Starts one run for each element of the product of `over`. They share a snapshot, a heartbeat and checkpoints.

    Args:
        over: The values of each parameter that varies, such as `{"lr": [1e-3, 3e-4], "seed": range(32)}`. The last
            changes fastest. A dotted key reaches into nested parameters.
        options: As for `rla.start`. `resume` and `fork` take any run of a stored batch, and mean all of it.
            `name_by` is the keys of `over` by default. Each run gets the `name`, the `tags`, and a shallow copy of each
            of the `observers`.
    """
    axes = read_axes(over)
    request, rules = read_options(task, params, **_with_defaults(options))
    if request.ranks is not None and read_mode(request.ranks) == TOGETHER:
        raise ConfigError("The runs of start_many belong to one process, so ranks cannot be 'together'. Leave it out.")
    if fixed := [key for key in axes if key in request.may_change]:
        raise ConfigError(f"may_change names {fixed[0]!r}, but a batch keeps its runs. To change over, fork the batch.")
    request = request._replace(name_by=request.name_by or list(axes))
    resumed = None if request.resume_mode else _find_batch(request, request.resume or None, "resume", axes)
    parent = _find_batch(request, request.fork, "fork", axes)
    if parent:
        _refuse_dropped_keys(request, axes, parent)
    of_batch = request._replace(
        task=batches.batch_task(task),
        params={**request.params, batches.OVER: [{key: values} for key, values in axes.items()]},
        name_by=(),
        resume=StoredRun(resumed) if resumed else request.resume,
        fork=StoredRun(parent) if parent else None,
        ranks=SEPARATE,
        observers=(),
        name=None,
        tags=(),
        batch_title=f"{task} (batch of {count_runs(axes):,})",
    )
    run = Run(open_for_steps(of_batch, rules))
    try:
        return _open_members(run, request, axes, parent)
    except BaseException as error:
        run._open.end(error)
        if isinstance(error, OSError) and type(error).__module__ == "builtins":
            raise StorageError(
                f"Cannot start the runs under {run._open.paths.root} ({error}). Check free space and permissions."
            ) from error
        raise


def _with_defaults(options: dict[str, Any]) -> dict[str, Any]:
    defaults = start.__kwdefaults__ or {}
    for name in options.keys() - defaults.keys():
        raise TypeError(f"start_many() has no option {name!r}.{did_you_mean(name, defaults)}")
    return defaults | options


def _find_batch(request: RunRequest, reference: RunReference | None, argument: str, axes: Axes) -> RunPaths | None:
    if reference is None:
        return None
    paths = find_stored(request, reference, argument)
    manifest = read_manifest(paths.log)
    if "batch" not in manifest:
        raise ConfigError(f"{paths.record_date} is a run of its own, so only rla.start can {argument} it.")
    if (size := manifest["batch"]["size"]) != count_runs(axes):
        raise ConfigError(
            f"Cannot {argument} {paths.record_date}: the state of its batch is that of {size:,} runs, and over "
            f"makes {count_runs(axes):,}. Give as many, or start new runs and call load_checkpoint on the stored one."
        )
    batch = batches.find_batch(paths, manifest)
    if batch is None:
        raise RunNotFoundError(
            f"Cannot {argument} {paths.record_date}: its batch, which has the checkpoints, is not in {paths.root}. "
            "Bring it back with `rla pull` or `rla restore`."
        )
    return batch


def _refuse_dropped_keys(request: RunRequest, axes: Axes, parent: RunPaths) -> None:
    """A fork inherits only what its parent's runs shared."""
    given = [*axes, *flatten_params(to_json(request.params))]
    varied = [key for axis in read_manifest(parent.log)["params"].get(batches.OVER, ()) for key in axis]
    for key in varied:
        if not overlaps(key, given):
            raise ConfigError(
                f"The parent's runs differ in {key!r}, so the fork cannot inherit it. "
                "Give its values in over, or one for all among the parameters."
            )


def _open_members(run: Run, request: RunRequest, axes: Axes, parent: RunPaths | None) -> RunBatch:
    if request.resume_mode and run._open.lease.number == 1:
        warn_of_stranded_runs(run._open)
    opener = MemberOpener(run._open, request, axes, parent)
    members = Members(run._open, opener.open_all())
    members.go_back()
    return RunBatch(run, members, request.task, opener.shared)
