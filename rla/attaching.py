"""`rla.attach`, which is also what unpickling a `Run` does."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from rla import current
from rla.run.handle import Run
from rla.store.paths import PathLike, absolute

_attached: dict[Path, Run] = {}


def attach(log_dir: PathLike) -> Run:
    """Lets this process log to a run that another on the same machine has open. `logger` then writes to it too."""
    return _attach(absolute(log_dir), ["stdout", "log"], becomes_current=True)


def receive(log_dir: str, views: list[str], step: int) -> Run:
    """Pickles name this function."""
    multiprocessing = sys.modules.get("multiprocessing")
    # A spawned process unpickles its arguments before it knows its parent.
    is_worker = multiprocessing and (
        multiprocessing.parent_process() or getattr(multiprocessing.current_process(), "_inheriting", False)
    )
    run = _attach(Path(log_dir), views, becomes_current=bool(is_worker))
    run.step = step
    return run


def _attach(log_dir: Path, views: list[str], becomes_current: bool) -> Run:
    from rla.run.worker import WorkerCore

    if (run := _attached.get(log_dir)) is None or run._core.has_ended:
        run = _attached[log_dir] = Run(WorkerCore(log_dir, views))
        run.step = run.step  # or its rows would be numbered by this process alone
    core = run._core
    if becomes_current and current.run is not core:
        current.remove(core.folder.recorder)
        current.push(core.folder.recorder, core)
        core.after_end.append(lambda: current.remove(core.folder.recorder))
    return run


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_attached.clear)
