"""A run as a spawned worker has it open. Like a forked child, the worker only appends to the record and the logs."""

from __future__ import annotations

from pathlib import Path

from rla.checkpoints.store import CheckpointStore
from rla.config import load_config
from rla.errors import RunNotFoundError, UsageError
from rla.metrics.clock import TimeStepHolder
from rla.metrics.log_folder import LogFolder
from rla.run.ranks.guest import RANKS_DIR, GuestCore
from rla.run.request import RunRequest
from rla.run.saving.saver import Saver
from rla.snapshot.selection import SourceOptions
from rla.store import liveness
from rla.store.manifest import RUNNING, read_manifest
from rla.store.paths import RunPaths, task_folder


class WorkerCore(GuestCore):
    def __init__(self, log_dir: Path, views: list[str], clock: TimeStepHolder) -> None:
        """`log_dir` is a run's, or that of one of its ranks."""
        is_ranks = log_dir.parent.name == RANKS_DIR and log_dir.name.isdecimal()
        run_dir = log_dir.parent.parent if is_ranks else log_dir
        try:
            manifest = read_manifest(run_dir)
        except FileNotFoundError:
            raise RunNotFoundError(f"{log_dir} is not a run's log directory. Pass run.log_dir.") from None
        if (status := liveness.observed_status(run_dir)) != RUNNING and not is_ranks:
            raise UsageError(f"The run in {run_dir} is {status}, so nothing can attach to it. Resume it first.")
        task = task_folder(manifest["task"])
        day = "/".join(run_dir.parts[-4:-1])
        paths = RunPaths(run_dir.parents[5 + task.count("/")], task, day, run_dir.name)
        config = load_config()
        request = RunRequest(manifest["task"], {}, paths.root, config, (), SourceOptions(), None, None, "latest")
        clock.set_time(manifest.get("step") or 0)
        folder = LogFolder(log_dir, {"stdout", "log"} & set(views), clock)
        folder.journal.let_go_of_views()
        super().__init__(request, paths, manifest, folder, int(log_dir.name) if is_ranks else 0)
        store = CheckpointStore(paths.checkpoint, folder.text.warn_once, 1)
        self.saver = Saver(store, folder, self.position, self.problems, bool)

    def check_can_save(self, call: str) -> None:
        raise UsageError(f"{call} is for the process that started the run. An attached worker can only log.")
