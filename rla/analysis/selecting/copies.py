"""A run that was copied or pulled into another root is still one run."""

from __future__ import annotations

from collections.abc import Iterable

from rla.stored.run import StoredRun, paths_of


def without_copies(runs: Iterable[StoredRun]) -> list[StoredRun]:
    """Oldest first. Of two copies, the one that got further stays."""
    kept: dict[tuple[str, str, str], StoredRun] = {}
    for run in runs:
        paths = paths_of(run)
        # The folder's name holds the time to the microsecond, and the host.
        key = (run.record_date, paths.task_folder, paths.name)
        if key not in kept or (run.step or 0) > (kept[key].step or 0):
            kept[key] = run
    return [kept[key] for key in sorted(kept)]
