"""One attempt at a trial on this machine, from filling its workspace to judging how it ended."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rla.capture.settings import NOTHING_RECORDED, CaptureSettings
from rla.distributed.launch import MPI_VARIABLES
from rla.errors import UnreadableError
from rla.store import atomic, reader
from rla.store.assignment import Assignment, read_links
from rla.store.liveness import HEARTBEAT_SECONDS
from rla.store.manifest import FAILED, INTERRUPTED, Manifest
from rla.sweep.attempts import OUTPUT_FILE
from rla.sweep.folder import Launch
from rla.sweep.outcome import Outcome, judge, newest_checkpoints
from rla.sweep.passwords import mask_file
from rla.sweep.process import Order, await_orphans, supervise
from rla.sweep.space import Trial
from rla.sweep.switches import with_switches
from rla.sweep.workspace import Workspace, WorkspaceTemplate

WORK = "work"

# Inherited from whatever started the launcher, these would make the trials ranks of one job.
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_PORT", "TORCHELASTIC_RUN_ID")
_SLURM_RANK_VARIABLES = ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS", "SLURM_STEP_NUM_TASKS")


class ExecutionContext(NamedTuple):
    """What a back end adds to an attempt."""

    ask: Callable[[], Order]
    #: Called with the process's id.
    started: Callable[[int], None]
    environment: Mapping[str, str]
    #: For `subprocess.Popen`.
    options: Mapping[str, Any]


def own_environment(in_own_slurm_job: bool = False) -> dict[str, str]:
    dropped = _RANK_VARIABLES + MPI_VARIABLES + (() if in_own_slurm_job else _SLURM_RANK_VARIABLES)
    return {"PYTHONUNBUFFERED": "1"} | {key: value for key, value in os.environ.items() if key not in dropped}


def execute(
    launch: Launch, template: WorkspaceTemplate, trial: Trial, number: int, context: ExecutionContext
) -> Outcome:
    sweep = launch.sweep
    folder = sweep.trial_folder(trial.id)
    output = folder / str(number) / OUTPUT_FILE
    workspace = Workspace(template, folder / WORK, trial.command)
    labels: Manifest = {"sweep": {"name": sweep.name, "trial": trial.id}}
    assignment = Assignment(
        str(sweep.root), str(folder), number, str(template.folder), str(workspace.project), trial.command, labels
    )
    marker = output.with_name("captured")
    capture = CaptureSettings(str(sweep.root), str(marker), os.getpid(), config=launch.config, cell=trial.params)
    looked = time.monotonic()

    def ask() -> Order:
        """A script that asks to start afresh exits, but a wrapper around it may go on."""
        nonlocal looked
        # Seldom, because every running trial asks the same file system.
        if time.monotonic() - looked >= HEARTBEAT_SECONDS:
            looked = time.monotonic()
            if os.path.exists(assignment.restart_file):
                return Order.KILL
        return context.ask()

    try:
        # A captured script may have checkpoints of its own.
        starts_over = not launch.capture and read_links(folder) and not newest_checkpoints(sweep.root, folder)
        if starts_over and reader.exists(folder / WORK):
            # Its runs start over, and so must whatever it wrote beside them.
            atomic.rename(folder / WORK, output.with_name(f"earlier-{WORK}"))
        with workspace, output.open("ab") as log:
            environment = workspace.environment(context.environment) | assignment.as_environment()
            if template.source.respells_switches:
                environment = with_switches(environment, trial.params)
            process = subprocess.Popen(
                workspace.command,
                cwd=workspace.cwd,
                env=capture.added_to(environment) if launch.capture else environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **context.options,
            )
            context.started(process.pid)
            order = supervise(process, ask, launch.grace)
            if (order or process.returncode) and context.ask() == Order.AWAIT:
                await_orphans(assignment, lambda: max(Order.AWAIT, context.ask()), launch.grace)
                order = max(order, Order.AWAIT)
    except UnreadableError:
        raise  # no fault of the trial's, so it costs none of its retries
    except OSError as error:
        return Outcome(FAILED, None, f"could not be started ({error})")
    # The launcher of the attempt before may have been killed before it masked.
    for attempt in {max(number - 1, 1), number}:
        mask_file(folder / str(attempt) / OUTPUT_FILE, trial.command)
    if reader.exists(assignment.restart_file):
        assignment.restart_file.unlink()
        return Outcome(INTERRUPTED, None, "starts afresh")
    if launch.capture and process.returncode == 0 and not order and not reader.exists(marker):
        return Outcome(FAILED, 0, NOTHING_RECORDED)
    return judge(sweep.root, folder, number, process, was_stopped=bool(order))


def source_folder(launch: Launch) -> Path:
    return launch.sweep.sources / str(launch.source)
