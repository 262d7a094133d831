"""Opens the run that a front door asks for, alone or as one rank of a job."""

from __future__ import annotations

from typing import Any

from rla.metrics.clock import TimeStepHolder
from rla.metrics.recorder import RowCallback
from rla.run.core import RunCore
from rla.run.probing.orders import current_orders
from rla.run.ranks.launch import read_mode, this_launch
from rla.run.reporting import scope
from rla.run.request import RunRequest


def enter_run(
    request: RunRequest,
    clock: TimeStepHolder,
    callback: RowCallback | None = None,
    custom_data: dict[Any, Any] | None = None,
    ranks: str | None = None,
) -> RunCore:
    scope.make_way(request.task)
    orders = current_orders()
    if orders is None:
        return _open(request, clock, callback, custom_data, ranks)
    from rla.run.probing.probe import Probe, redirect

    probe = Probe(orders, callback)
    core = _open(redirect(request, orders), clock, probe.on_row, custom_data, ranks)
    probe.attach(core)
    return core


def _open(
    request: RunRequest,
    clock: TimeStepHolder,
    callback: RowCallback | None,
    custom_data: dict[Any, Any] | None,
    ranks: str | None,
) -> RunCore:
    if launch := this_launch(mode := read_mode(ranks)):
        from rla.run.ranks.joining import open_as_rank

        return open_as_rank(launch, mode, request, clock, callback, {} if custom_data is None else custom_data)
    core = RunCore(request, clock, callback, custom_data)
    core.record_world_size(1)
    return core
