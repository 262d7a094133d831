"""The directories and files that make up a run, their size, and whether something still writes them."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from rla.analysis.housekeeping.choosing import open_checked
from rla.analysis.housekeeping.transfer import Step
from rla.config import KINDS
from rla.errors import RunIsLiveError, StorageError, UnreadableError
from rla.store import reader
from rla.store.departures import ARCHIVE_FOLDER, TRASH_FOLDER
from rla.store.liveness import observed_status
from rla.store.manifest import RUNNING
from rla.store.paths import LOG, RUN_DIRECTORY_KINDS, TIME_LENGTH, RunPaths
from rla.stored.run import StoredRun, batch_of, is_legacy


class PartFinder:
    """Lists each day's directory once, however many runs it holds."""

    def __init__(self) -> None:
        self._days: dict[Path, dict[str, list[str]]] = {}

    def parts(self, paths: RunPaths) -> list[tuple[str, Path]]:
        """Kind and path, the log directory first.

        RLAssistant did not always give a run's directories one name, so they are found by their time,
        unless two runs of a merged root share it.
        """
        time = paths.name[:TIME_LENGTH]
        is_shared = len(self._entries(paths.log.parent).get(time, ())) > 1
        return [
            (kind, paths.day_directory(kind) / name)
            for kind in KINDS
            for name in self._entries(paths.day_directory(kind)).get(time, ())
            if not is_shared or name.removesuffix(".pkl") == paths.name
        ]

    def _entries(self, day: Path) -> dict[str, list[str]]:
        if day not in self._days:
            by_time: dict[str, list[str]] = {}
            for name in reader.names(day):
                by_time.setdefault(name[:TIME_LENGTH], []).append(name)
            self._days[day] = by_time
        return self._days[day]


def other_parts(root: Path, steps: Sequence[Step]) -> list[Step]:
    """Steps for the parts that these steps would leave behind, of the runs whose log directory is still in place."""
    known = {source for source, _ in steps}
    found = []
    for source, target in steps:
        old, new = run_of_log(root, source), run_of_log(root, target)
        if old and new and reader.exists(source):
            parts = [(old.directory(kind), new.directory(kind)) for kind in RUN_DIRECTORY_KINDS]
            parts.append((old.archive, new.archive))
            found += [step for step in parts if step[0] not in known and reader.exists(step[0])]
    return found


def runs_at(root: Path, folders: Iterable[Path]) -> list[StoredRun]:
    """The runs whose log directories are among these folders."""
    found = filter(None, (run_of_log(root, folder) for folder in dict.fromkeys(folders)))
    return open_checked([paths for paths in found if reader.exists(paths.log)], with_remains=True)


def run_of_log(root: Path, folder: Path) -> RunPaths | None:
    """The folder may be in the root itself, in its archive, or in an entry of its trash."""
    parts = folder.relative_to(root).parts
    depth = {ARCHIVE_FOLDER: 1, TRASH_FOLDER: 2}.get(parts[0], 0)
    if len(parts) < depth + 6 or parts[depth] != LOG:
        return None
    *task, year, month, day, name = parts[depth + 1 :]
    return RunPaths(root.joinpath(*parts[:depth]), "/".join(task), f"{year}/{month}/{day}", name)


def size_on_disk(path: Path) -> int:
    """Bytes in its files. Links are not followed."""
    total, waiting = 0, [str(path)]
    while waiting:
        with contextlib.suppress(OSError):  # a live run prunes files meanwhile
            if os.path.isdir(entry := waiting.pop()) and not os.path.islink(entry):
                waiting += [os.path.join(entry, name) for name in os.listdir(entry)]
            else:
                total += os.lstat(entry).st_size
    return total


def live_runs(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """RLAssistant has no heartbeat, but keeps its log files open, which shows on the same machine."""
    written = _folders_being_written() if any(map(is_legacy, runs)) else set()
    is_batch_running = functools.cache(lambda batch: batch is not None and is_running(batch.log))

    def is_live(run: StoredRun) -> bool:
        if is_legacy(run):
            return _real_path(run.log_dir) in written
        # A batch that is resuming has yet to say so in its members.
        return is_batch_running(batch_of(run)) or run.status == RUNNING

    return list(filter(is_live, runs))


def is_running(log_dir: Path) -> bool:
    try:
        return observed_status(log_dir) == RUNNING
    except UnreadableError:
        raise
    except (FileNotFoundError, StorageError):
        return False


def refuse_live(runs: Sequence[StoredRun]) -> None:
    if live := live_runs(runs):
        listed = "".join(f"\n  {run.task} {run.record_date}" for run in live[:10])
        raise RunIsLiveError(
            f"Nothing was changed, because these runs are still running:{listed}\n"
            "Stop them, or leave them out, for example with --where \"status != 'running'\"."
        )


def _real_path(folder: Path) -> str | None:
    try:
        return reader.retried(folder, lambda: os.path.realpath(folder, strict=True))
    except FileNotFoundError:
        return None


def _folders_being_written() -> set[str]:
    import psutil

    return {
        os.path.dirname(file.path)
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if getattr(file, "mode", "w") != "r"
    }
