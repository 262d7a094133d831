"""`rla.attach`, which is also what unpickling a `Run` does."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from rla.errors import RunNotFoundError, UsageError
from rla.metrics.clock import TimeStepHolder
from rla.run import current
from rla.run.handle import Run
from rla.store.paths import PathLike, absolute
from rla.text import notices

_attached: dict[Path, Run] = {}


def attach(log_dir: PathLike) -> Run:
    """Lets this process log to a run that another on the same machine has open. `logger` then writes to it too."""
    return _attach(absolute(log_dir), ["stdout", "log"], becomes_current=True)


def receive(log_dir: str, views: list[str], step: int) -> Run | None:
    """Pickles name this function. It must not raise: a checkpoint would not load, and a pool would lose its task."""
    if (core := current.run) and core.is_open and core.handle and core.folder.journal.path.parent == Path(log_dir):
        own: Run = core.handle
        if own in _attached.values():
            own.step = step
        return own
    multiprocessing = sys.modules.get("multiprocessing")
    # A spawned process unpickles its arguments before it knows its parent.
    is_worker = multiprocessing and (
        multiprocessing.parent_process() or getattr(multiprocessing.current_process(), "_inheriting", False)
    )
    try:
        run = _attach(Path(log_dir), views, becomes_current=bool(is_worker))
    except (RunNotFoundError, UsageError):
        notices.warn(f"a pickle holds the run in {log_dir}, which is no longer open. None takes its place.")
        return None
    run.step = step
    return run


def _attach(log_dir: Path, views: list[str], becomes_current: bool) -> Run:
    from rla.run.ranks.worker import WorkerCore

    if (run := _attached.get(log_dir)) is None or run._core.has_ended:
        # The singleton's, so that `tester.time_step_holder` sets a worker's step as it does the parent's.
        clock = current.clock if becomes_current and current.run is None else TimeStepHolder()
        run = _attached[log_dir] = Run(WorkerCore(log_dir, views, clock))
    core = run._core
    if becomes_current and current.run is not core:
        current.remove(core.folder.recorder)
        current.push(core.folder.recorder, core)
        core.after_end.append(lambda: current.remove(core.folder.recorder))
    return run


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_attached.clear)
