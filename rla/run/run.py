"""`rla.start`, `rla.attach`, and the `Run` that they return."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from rla.checkpoints.retention import DEFAULT_KEEP, Retention, as_score, given_rules
from rla.config import ConfigSource, load_config
from rla.errors import ConfigError, RunNotFoundError, UsageError
from rla.metrics.board_writer import BoardWriter
from rla.metrics.clock import TimeStepHolder
from rla.metrics.values import children_of
from rla.run import current
from rla.run.description import LiveParams
from rla.run.lifecycle import OpenRun
from rla.run.loop import Loops, Schedule, Steps, total_or_range
from rla.run.mistakes.loops import LoopMistakes
from rla.run.observers import Observer, as_observers
from rla.run.opening.contents import undeclared_attributes
from rla.run.request import RunReference, RunRequest, as_keys
from rla.run.starting import open_as_worker, open_run
from rla.run.tracked import TrackedState
from rla.runtime import process
from rla.snapshot.selection import SourceOptions
from rla.store.params import as_dict, from_json
from rla.store.paths import DEFAULT_ROOT, PathLike, absolute, rank_folder
from rla.stored.reading.notes import as_name, as_tags
from rla.text import notices

if TYPE_CHECKING:
    from rla.metrics.series import Series


class Run:
    """One open run. Comes from `rla.start`. As a context manager, it records how the block ended."""

    def __init__(self, core: OpenRun) -> None:
        self._open = core
        core.handle = self
        # These lead to the script's variables. Only the `Run` holds them, so that its end of use can be seen.
        self._tracked = TrackedState(core)
        self._mistakes = LoopMistakes(core, self._tracked.is_empty)
        self._loops = Loops(core, self._tracked, self._mistakes)
        self._params = LiveParams(core.description, core.observers, core.status)

    def __repr__(self) -> str:
        return f"<Run {self.task} {self.record_date}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """In the process that receives it, the run is attached."""
        run = self._open
        views = [view for view in run.request.config.views if view != "stdout" or not self.rank]
        arguments = (str(run.paths.log / rank_folder(run.rank)), views, run.position.clock.time)
        return receive, (*arguments, str(run.folder.path)) if run.opening.is_finished else arguments

    def __deepcopy__(self, memo: object) -> Run:
        return self

    def __enter__(self) -> Run:
        self._open.scope.leave()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._mistakes.check_end(error)
        self._open.end(error)

    def log(self, values: Mapping[str, Any], step: Any = None) -> None:
        """Writes one row. A given `step` becomes the current one.

        Until something sets the step, rows are numbered 0, 1, 2, ...
        """
        run = self._open
        if run.status.has_ended:
            run.status.check_not_ended("run.log")
        if type(values) is not dict:
            values = as_row(values)
        if step is not None:
            run.position.clock.set_time(step)
            if run.resume.is_replaying:
                self._mistakes.check_step()
        elif values and not run.position.clock.is_driven:
            run.position.number_next_row()
        if row := run.folder.recorder.write(values, step):
            run.latest.add(row)

    def log_series(self, values: Any, steps: Any) -> None:
        """Writes one row per step, from equally long arrays. The last step becomes the current one.

        Nested mappings, named tuples and dataclasses give the keys `outer/inner`. A masked value is left out.
        If a shape does not fit, nothing is written.
        """
        from rla.metrics.series import Series, flatten

        self._open.status.check_not_ended("run.log_series")
        self._write_series(Series.of(flatten(values, "run.log_series"), steps, "run.log_series"))

    def _write_series(self, series: Series) -> None:
        run = self._open
        if not len(series.steps):
            return
        if run.resume.is_replaying:
            for step in series.steps:
                run.position.clock.set_time(int(step))
                self._mistakes.check_step()
        if row := run.folder.recorder.write_series(series):
            run.latest.add(row)
        run.position.clock.set_time(int(series.steps[-1]))

    def log_mean(self, values: Mapping[str, Any], step: Any = None) -> None:
        """Like `log`, but each key gets its mean over what all ranks log for it at this step. Waits for no rank."""
        run = self._open
        named = children_of(values)
        if not (run.group and run.status.is_open and named is not None):
            self.log(values, step)
            return
        if step is not None:
            self.step = step
        elif values:
            run.position.number_next_row()
        run.contribute_means(named)

    def log_image(self, key: str, image: Any, step: Any = None, *, layout: str | None = None) -> Path | None:
        """As `logger.log_image`."""
        self._open.status.check_not_ended("run.log_image")
        return self._open.media.image(key, image, step, layout)

    def log_figure(self, key: str, figure: Any = None, step: Any = None, *, close: bool = True) -> Path | None:
        """As `logger.log_figure`."""
        self._open.status.check_not_ended("run.log_figure")
        return self._open.media.figure(key, figure, step, close)

    def log_video(
        self, key: str, frames: Iterable[Any], step: Any = None, *, fps: float = 30, layout: str | None = None
    ) -> Path | None:
        """As `logger.log_video`."""
        self._open.status.check_not_ended("run.log_video")
        return self._open.media.video(key, frames, step, fps, layout)

    def summary_writer(self) -> BoardWriter:
        """Takes the place of torch's `SummaryWriter`. Its scalars are metrics, and those of one step share a row."""
        self._open.status.check_not_ended("run.summary_writer")
        return BoardWriter(self._open.folder.recorder)

    def track(self, /, **objects: Any) -> None:
        """Makes the objects part of every checkpoint. On a resume, restores them in place at once."""
        self._open.check_can_save("run.track")
        self._mistakes.note_tracking("run.track", is_new=not objects.keys() <= self._tracked.names)
        self._tracked.track(objects)
        if self._open.probe:
            self._open.probe.note_tracked(objects)

    def track_variables(self, *names: str, exclude: Iterable[str] = ()) -> None:
        """Tracks variables of the calling module or function. On a resume, binds them again at once.

        Without names: all of them, with those that the loop creates, except code and handles.
        A variable that training never changed keeps the new process's value.
        """
        self._open.check_can_save("run.track_variables")
        self._mistakes.note_tracking("run.track_variables", is_new=True)
        self._tracked.track_variables(names, [exclude] if isinstance(exclude, str) else list(exclude))
        if self._open.probe:
            self._open.probe.note_variables(self._tracked.read_variables)

    def track_per_rank(self, /, **objects: Any) -> None:
        """Like `track`, for what each rank has its own of, such as an environment or a buffer."""
        self._open.check_can_save("run.track_per_rank")
        self._tracked.track_per_rank(objects)
        if self._open.probe:
            self._open.probe.note_tracked(objects)

    def steps(
        self, total: int | range, checkpoint_every: int | None = None, *, checkpoint_seconds: float | None = None
    ) -> Steps:
        """Yields the steps that remain, of `range(total)` or of a given range. `checkpoint_every` counts turns.

        Checkpoints fall between steps: by count, by wall time, after the last, and on a stop signal,
        which then raises SystemExit.
        """
        self._open.check_can_save("run.steps")
        return self._loops.steps(total_or_range(total), Schedule.of(checkpoint_every, checkpoint_seconds))

    def end_loop(self) -> None:
        """Ends the current `run.steps` after this step, with a checkpoint. A resume does not enter it again."""
        self._open.check_can_save("run.end_loop")
        self._loops.end_loop()

    def checkpoint(self, score: Any = None, wait: bool = False) -> None:
        """Copies the tracked state, then writes it in the background. It stands for the end of the current step.

        A failed write raises CheckpointError at the next checkpoint or at the end of the run.
        """
        run = self._open
        run.check_can_save("run.checkpoint")
        number = as_score(score)
        self._mistakes.check_checkpoint()
        self._params.store()
        if run.resume.is_short_of_checkpoint:
            # Saved under the set-up's step, it would send the next resume back there.
            run.folder.text.note(f"a checkpoint of the set-up is skipped: the run has {run.resume.checkpoint.stem}.")
            self._mistakes.note_skipped_checkpoint()
            return
        self._loops.note_checkpoint()
        self._tracked.finish_restoring()
        run.resume.go_on(undoes_replay=False)
        self._tracked.save(number, wait)

    def finish(self) -> None:
        """Waits for the last checkpoint and ends the run. Exit does this too.

        Called in a `finally` that an exception passes through, it records that exception.
        """
        error = self._open.scope.error_in_flight()
        self._mistakes.check_end(error)
        self._open.end(error)

    @property
    def step(self) -> int:
        """The current step. After a resume, the first that remains."""
        self._mistakes.has_asked_for_step = True
        return self._open.position.clock.time

    @step.setter
    def step(self, step: Any) -> None:
        self._open.position.clock.set_time(step)
        self._loops.note_step_set(self._open.position.clock.time)
        self._mistakes.check_step()

    @property
    def resumed_from(self) -> int | None:
        """The step of the checkpoint that this start went on from, if any."""
        self._mistakes.has_asked_for_step = True
        return self._open.resume.resumed_from

    @property
    def is_replaying(self) -> bool:
        """True while a resumed script passes through what was over: its set-up, and loops or `learn` calls.

        Under resume="always", all of a finished run is over.
        """
        self._mistakes.knows_of_replay = True
        return self._loops.is_replaying()

    @property
    def rank(self) -> int:
        """This process's rank in the run. 0 for the one that writes the metrics, and so for a run of its own."""
        return self._open.rank

    @property
    def task(self) -> str:
        return self._open.request.task

    @property
    def name(self) -> str | None:
        """Assign to it to rename the run. A name that the user has chosen with `rla name` stays."""
        return self._open.labels.name

    @name.setter
    def name(self, name: str | None) -> None:
        self._open.labels.set_name(name)

    @property
    def tags(self) -> tuple[str, ...]:
        """Assign to it, as in `run.tags += ("solved",)`. What the user has changed with `rla tag` stays."""
        return self._open.labels.tags

    @tags.setter
    def tags(self, tags: str | Iterable[str]) -> None:
        self._open.labels.set_tags(tags)

    @property
    def params(self) -> dict[str, Any]:
        """As given. A fork, or a run resumed by its date, also has those it inherited.

        What is assigned to it is stored with the run.
        """
        return self._params.lend()

    @property
    def record_date(self) -> str:
        return self._open.paths.record_date

    @property
    def log_dir(self) -> Path:
        return self._open.paths.log

    @property
    def code_dir(self) -> Path:
        return self._open.paths.code

    @property
    def checkpoint_dir(self) -> Path:
        return self._open.paths.checkpoint

    @property
    def results_dir(self) -> Path:
        return self._open.paths.directory("results")

    @property
    def tmp_data_dir(self) -> Path:
        return self._open.paths.directory("tmp_data")

    @property
    def hyperparameter_dir(self) -> Path:
        return self._open.paths.directory("hyperparameter")


def as_row(values: Any) -> Mapping[str, Any]:
    row = children_of(values)
    if row is None:
        raise ConfigError(f"run.log takes a dict such as {{'reward': 1.0}}, not {type(values).__name__!r}.")
    return row


def start(
    task: str,
    params: Any = None,
    *,
    root: PathLike | None = None,
    config: ConfigSource = None,
    name_by: str | Iterable[str] = (),
    resume: RunReference | None = None,
    keep: int | None = DEFAULT_KEEP,
    best: str | None = None,
    keep_every: int | None = None,
    fork: RunReference | None = None,
    fork_at: str | int = "latest",
    ranks: str | None = None,
    may_change: str | Iterable[str] = (),
    observers: Iterable[Observer] = (),
    incremental: bool | None = None,
    name: str | None = None,
    tags: str | Iterable[str] = (),
) -> Run:
    """Starts a run under `root` ("runs" by default) and makes it the one that `logger` writes to.

    Args:
        params: A dict, namespace or dataclass.
        config: The private YAML's path, or a dict of the same shape.
        name_by: The parameters that appear in the directory name.
        resume: A record date, a name, or "auto": this script's newest unfinished run with equal parameters, else a new
            one. "always" takes a finished one too, and then trains and stores nothing again.
        keep: How many of the latest checkpoints stay. None or 0 keeps all.
        best: Whether the checkpoint with the "max" (by default) or the "min" score stays too.
        keep_every: Every so many-th checkpoint stays for good.
        fork: A record date or name in this task, or any stored run, to branch from.
        fork_at: The parent's checkpoint: "latest", "best" or a step.
        ranks: Under torchrun or srun, whether the ranks share the run: "together", "separate", or by default
            "auto", which shares it among those that give the same task and parameters.
        may_change: Parameters that "auto" does not compare. A finished run goes on if one of them has changed.
        observers: Outputs of your own. See `rla.Observer`.
        incremental: Whether large arrays are stored in chunks that checkpoints share, so that a save writes only
            what changed. By default they are under `track_variables`, and for SB3's replay buffer. Weights never are.
        name: What listings call the run. It need not be unique, and a resumed run keeps the one that it has.
        tags: Words by which filters find the run. A resume adds those that the script has not given before.
    """
    return Run(open_for_steps(*read_options(**locals())))


def read_options(
    task: str,
    params: Any,
    *,
    root: PathLike | None,
    config: ConfigSource,
    name_by: str | Iterable[str],
    resume: RunReference | None,
    keep: int | None,
    best: str | None,
    keep_every: int | None,
    fork: RunReference | None,
    fork_at: str | int,
    ranks: str | None,
    may_change: str | Iterable[str],
    observers: Iterable[Observer],
    incremental: bool | None,
    name: str | None,
    tags: str | Iterable[str],
) -> tuple[RunRequest, dict[str, Any]]:
    """The arguments of `start`, as a request and the rules of retention."""
    if incremental not in (None, True, False):
        raise ConfigError(f"incremental must be True, False or None, not {incremental!r}.")
    rules = given_rules("keep", keep, best, keep_every)
    request = RunRequest(
        task=task,
        params=as_dict(params),
        root=absolute(DEFAULT_ROOT if root is None else root),
        config=load_config(config),
        name_by=as_keys(name_by),
        source=SourceOptions(),
        resume=resume,
        fork=fork,
        fork_at=fork_at,
        ranks=ranks,
        observers=as_observers(observers),
        incremental=None if incremental is None else bool(incremental),
        may_change=tuple(as_keys(may_change)),
        unstored=undeclared_attributes(params),
        name=as_name(name),
        tags=as_tags(tags),
    )
    return request, rules


def open_for_steps(request: RunRequest, rules: dict[str, Any]) -> OpenRun:
    """Unlike the singleton's, the run has a step of its own, which is the first that remains."""
    run = open_run(request, TimeStepHolder())
    run.checkpointer.set_retention(rules, Retention(int(DEFAULT_KEEP)))
    run.resume.move_to_next_step()
    return run


_attached: dict[Path, Run] = {}
process.after_fork(_attached.clear)


def attach(log_dir: PathLike) -> Run:
    """Lets this process log to a run that another on the same machine has open. `logger` then writes to it too."""
    return _attach(absolute(log_dir), ["stdout", "log"], becomes_current=True)


def receive(
    log_dir: str, views: list[str], step: int, scratch: str | None = None, params: dict[str, Any] | None = None
) -> Run | None:
    """Unpickles a `Run`. It must not raise: a checkpoint would not load, and a pool would lose its task.

    With `params`, it is a run of the batch in `log_dir`, for which `scratch` stands in.
    """
    own = current.run if params is None else None
    if own and own.status.is_open and own.handle and own.paths.log / rank_folder(own.rank) == Path(log_dir):
        run: Run = own.handle
        if own.opening.is_worker:
            run.step = step
        return run
    multiprocessing = sys.modules.get("multiprocessing")
    # A spawned process unpickles its arguments before it knows its parent.
    is_worker = multiprocessing and (
        multiprocessing.parent_process() or getattr(multiprocessing.current_process(), "_inheriting", False)
    )
    try:
        run = _attach(Path(log_dir), views, bool(is_worker), scratch)
    except (RunNotFoundError, UsageError):
        notices.warn(f"a pickle holds the run in {log_dir}, which is no longer open. None takes its place.")
        return None
    if params is not None:
        run._open.description.values = from_json(params)
    run.step = step
    return run


receive.__module__ = "rla.attaching"  # the name that pickles have for it


def _attach(log_dir: Path, views: list[str], becomes_current: bool, scratch: str | None = None) -> Run:
    folder = Path(scratch or log_dir)
    run = _attached.get(folder)
    if run is None or run._open.status.has_ended:
        # The singleton's, so that `tester.time_step_holder` sets a worker's step as it does the parent's.
        clock = current.clock if becomes_current and current.run is None else TimeStepHolder()
        run = _attached[folder] = Run(open_as_worker(log_dir, views, clock, scratch))
    if becomes_current and current.run is not run._open:
        current.follow(run._open)
    return run
