"""Opens the run that a front door asks for: alone, as one rank of a job, or as a worker of another process's run."""

from __future__ import annotations

import json
import os
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rla.config import load_config
from rla.distributed.launch import read_mode, this_launch
from rla.errors import RlaError, RunNotFoundError, StorageError, UsageError
from rla.metrics.clock import TimeStepHolder
from rla.run import current, scope, stop_file
from rla.run.lifecycle import OpenRun
from rla.run.observers import Observer
from rla.run.opening.attempt import as_finished, as_guest
from rla.run.opening.choice import choose_run
from rla.run.opening.trial import TrialWatch
from rla.run.probing.orders import current_orders
from rla.run.request import RunRequest
from rla.run.status import Ending, format_error
from rla.runtime import loader_workers, process
from rla.snapshot.selection import SourceOptions
from rla.store import liveness, params
from rla.store.assignment import current_assignment
from rla.store.manifest import FAILED, RUNNING, params_at_start, read_manifest
from rla.store.paths import RANKS_DIR, RunPaths, task_folder

if TYPE_CHECKING:
    from rla.distributed.joining import Joined

#: The log directory of a finished run that this process or its parent is passing through, and its scratch folder.
_FINISHED = "RLA_FINISHED_RUN"


def open_run(request: RunRequest, clock: TimeStepHolder, custom_data: dict[Any, Any] | None = None) -> OpenRun:
    """The run is current until it ends."""
    scope.make_way(request.task)
    _end_run_cut_off_at_prompt(request)
    probe = None
    if orders := current_orders():
        from rla.run.probing.probe import CheckProbe, redirect

        probe = CheckProbe(orders)
        request = redirect(request, orders)
    joined = _join_ranks(request)
    group = joined.group if joined else None
    opening = run = None
    try:
        if group and joined and (shared := joined.shared):
            open_shared = as_finished if shared.is_finished else as_guest
            opening = open_shared(request, shared.paths, group.rank)._replace(checkpoint=shared.checkpoint)
        else:
            opening = choose_run(request)
        run = OpenRun(request, opening, clock, custom_data, group, probe)
        _begin(run)
    except BaseException as error:
        if run:
            run.output.close(format_error(error))
        # Left as running, the run could not be resumed for as long as this process lives.
        if opening:
            opening.lease.close({"status": Ending.after(error).status, "traceback": format_error(error)})
            opening.remove_scratch()
        if group:
            group.conclude(FAILED, format_error(error))
            group.leave()
        if opening and isinstance(error, OSError) and type(error).__module__ == "builtins":
            raise StorageError(
                f"Cannot start the run in {opening.paths.log} ({error}). Check free space and permissions."
            ) from error
        raise
    if joined and joined.remark:
        tell = run.folder.text.warn if joined.is_surprising else run.folder.text.note
        tell(joined.remark)
    _watch(run)
    if probe:
        probe.attach(run)
    current.follow(run)
    stop_file.watch(run.status)
    return run


def open_as_worker(log_dir: Path, views: list[str], clock: TimeStepHolder, scratch: str | None) -> OpenRun:
    """Like a forked child, a worker only appends to the record and the logs. `log_dir` is a run's, or a rank's."""
    is_ranks = log_dir.parent.name == RANKS_DIR and log_dir.name.isdecimal()
    run_dir = log_dir.parent.parent if is_ranks else log_dir
    scratch = scratch or json.loads(os.environ.get(_FINISHED, "{}")).get(str(run_dir))
    is_finished = scratch is not None and os.path.isdir(scratch)
    try:
        manifest = read_manifest(run_dir)
    except FileNotFoundError:
        raise RunNotFoundError(f"{log_dir} is not a run's log directory. Pass run.log_dir.") from None
    status = liveness.observed_status(run_dir)
    if status != RUNNING and not (is_ranks or is_finished):
        raise UsageError(f"The run in {run_dir} is {status}, so nothing can attach to it. Resume it first.")
    task = task_folder(manifest["task"])
    day = "/".join(run_dir.parts[-4:-1])
    paths = RunPaths(run_dir.parents[5 + task.count("/")], task, day, run_dir.name)
    request = RunRequest(manifest["task"], {}, paths.root, load_config(), (), SourceOptions())
    opening = as_guest(request, paths, int(log_dir.name) if is_ranks else 0)
    if scratch and is_finished:
        opening = opening._replace(log_dir=Path(scratch), is_finished=True)
    clock.set_time(manifest.get("step") or 0)
    run = OpenRun(request, opening._replace(views={"stdout", "log"} & set(views), is_worker=True), clock)
    run.folder.journal.let_go_of_views()
    return run


def _end_run_cut_off_at_prompt(request: RunRequest) -> None:
    """Running the first cell again is to resume it, which cannot be while it is open."""
    run = current.run
    if not (run and request.resume_mode and process.is_interactive()) or run.group or run.request.task != request.task:
        return
    is_same = not params.differences(params_at_start(run.lease.manifest), params.to_json(request.params))
    if is_same and run.position.last_end[0] != len(run.position.loop_totals):
        run.request_stop(signal.SIGINT)
        run.end()


def _join_ranks(request: RunRequest) -> Joined | None:
    mode = read_mode(request.ranks)
    launch = this_launch(mode)
    if launch is None:
        return None
    from rla.distributed.handshake import Wanted
    from rla.distributed.joining import join

    # In a trial, the sweep says where runs go, and continues them.
    assignment = current_assignment()
    root = Path(assignment.root) if assignment else request.root
    wanted = Wanted(
        root=root,
        task=request.task,
        params=request.params,
        origins=(request.resume, request.fork),
        may_resume=bool(request.resume or assignment),
        is_free_to_change=request.is_free_to_change,
        may_be_alone=request.is_captured,
    )
    try:
        return join(launch, mode, wanted)
    except RlaError:
        raise
    except OSError as error:
        raise StorageError(
            f"Cannot reach the other ranks under {root} ({error}). Choose a writable data root."
        ) from error


def _begin(run: OpenRun) -> None:
    """With its observers, if it is this process's to write. The user's come first: they are to hear of its rewind."""
    if not run.lease.is_owner:
        run.begin()
        return
    for observer in run.request.observers:
        run.observers.add(observer)
    run.observers.on_start(run.paths.log, params.from_json(run.lease.manifest["params"]))
    run.begin()
    if assignment := current_assignment():
        run.observers.add(TrialWatch(run, assignment))
    if run.request.sends:
        run.observers.add(_Sync(run))


def _watch(run: OpenRun) -> None:
    """From here on the run ends in order, however the script does."""
    process.watch(run)
    loader_workers.protect()
    if not run.rank:
        run.scope.enter()
        recorder = run.folder.recorder
        run.observers.on_row.add(lambda row: None if row is recorder.late_row else run.scope.note_row(), first=True)
        run.observers.on_row_begun.add(run.scope.note_row)
    if run.opening.is_finished:
        os.environ[_FINISHED] = json.dumps({str(run.paths.log): str(run.folder.path)})
        run.observers.on_end.add(lambda status: os.environ.pop(_FINISHED, None))


class _Sync(Observer):
    """Sends the run while it trains. It comes after the user's observers, so that their files go too."""

    def __init__(self, run: OpenRun) -> None:
        from rla.sync.sender import start_sender

        self._finish = start_sender(run.request.config, run.paths, run.folder.text.warn)

    def on_end(self, status: str) -> None:
        self._finish()
