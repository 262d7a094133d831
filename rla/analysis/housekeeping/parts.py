"""The directories and files that make up a run, their size, and whether something still writes them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from rla.analysis.stored import StoredRun, is_legacy
from rla.config import KINDS
from rla.errors import RunIsLiveError
from rla.store.manifest import RUNNING
from rla.store.names import TIME_LENGTH
from rla.store.paths import RunPaths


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
            by_time = self._days.setdefault(day, {})
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                for name in sorted(os.listdir(day)):
                    by_time.setdefault(name[:TIME_LENGTH], []).append(name)
        return self._days[day]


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
    return [
        run for run in runs if run.status == RUNNING or (is_legacy(run) and os.path.realpath(run.log_dir) in written)
    ]


def refuse_live(runs: Sequence[StoredRun]) -> None:
    if live := live_runs(runs):
        listed = "".join(f"\n  {run.task} {run.record_date}" for run in live[:10])
        raise RunIsLiveError(
            f"Nothing was changed, because these runs are still running:{listed}\n"
            "Stop them, or leave them out, for example with --where \"status != 'running'\"."
        )


def _folders_being_written() -> set[str]:
    import psutil

    return {
        os.path.dirname(file.path)
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if getattr(file, "mode", "w") != "r"
    }
