"""Opens a run as one rank of a job: rank 0 its own, and the others rank 0's if they mean the same."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rla.errors import RlaError, StorageError
from rla.metrics.clock import TimeStepHolder
from rla.metrics.recorder import RowCallback
from rla.run.core import RunCore
from rla.run.ranks.application import Application
from rla.run.ranks.follower import Follower
from rla.run.ranks.intent import describe
from rla.run.ranks.launch import Launch
from rla.run.ranks.leader import Leader
from rla.run.ranks.member import MemberCore
from rla.run.ranks.patience import read_patience
from rla.run.reporting.ending import format_error
from rla.run.request import AUTO, RunRequest
from rla.store.assignment import current_assignment
from rla.store.manifest import FAILED


def open_as_rank(
    launch: Launch,
    mode: str,
    request: RunRequest,
    clock: TimeStepHolder,
    callback: RowCallback | None,
    custom_data: dict[Any, Any],
) -> RunCore:
    # In a trial, the sweep says where runs go, and continues them.
    assignment = current_assignment()
    actual = request._replace(root=Path(assignment.root), resume=AUTO) if assignment else request
    patience, intent = read_patience(), describe(request, launch, mode)
    try:
        if launch.rank == 0:
            leader = Leader(actual.root, launch, intent, patience)
        else:
            outcome = Application(actual, launch, intent, patience).submit()
    except OSError as error:
        if isinstance(error, RlaError):
            raise
        raise StorageError(
            f"Cannot reach the other ranks under {actual.root} ({error}). Choose a writable data root."
        ) from error
    if launch.rank == 0:
        try:
            core = RunCore(request, clock, callback, custom_data)
        except BaseException as error:
            leader.conclude(FAILED, format_error(error))
            leader.leave()
            raise
        core.team = core.saver.team = leader
        leader.lead(core)
        return core
    if outcome.folder is None:
        core = RunCore(request, clock, callback, custom_data)
        core.record_world_size(1)
    else:
        follower = Follower(outcome.folder, launch, patience)
        try:
            core = MemberCore(actual, clock, custom_data, follower, patience)
        except BaseException as error:
            follower.conclude(FAILED, format_error(error))
            raise
    if outcome.remark:
        (core.folder.text.warn if outcome.is_surprising else core.folder.text.note)(outcome.remark)
    return core
