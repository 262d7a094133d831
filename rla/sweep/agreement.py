"""Whether two runs logged the same."""

from __future__ import annotations

import fnmatch
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from rla.metrics.rows import STEP, TIMESTAMP
from rla.store.manifest import FINISHED
from rla.stored.reading.sources import metrics_file, read_rows
from rla.stored.run import StoredRun

#: What rla and common frameworks log from the wall clock.
CLOCK_METRICS = ("time_used/*", "fph", "fps", "sps", "*/fps", "*/sps", "time/time_elapsed")


class Agreement(NamedTuple):
    values: int
    metrics: int
    #: By metric, the first difference.
    differences: dict[str, str]
    ignored: list[str]


def compare(original: StoredRun, rerun: StoredRun, ignore: Sequence[str]) -> Agreement:
    """Exactly, step by step. An original that did not finish is compared as far as it got."""
    old, new, is_whole = _series(original), _series(rerun), original.status == FINISHED
    names = list(old | new if is_whole else old)
    patterns = [pattern.lower() for pattern in (*CLOCK_METRICS, *ignore)]
    ignored = [name for name in names if any(fnmatch.fnmatchcase(name.lower(), pattern) for pattern in patterns)]
    compared = [name for name in names if name not in ignored]
    differences = {
        name: text
        for name in compared
        if (text := _first_difference(old[name], new[name] if is_whole else new[name][: len(old[name])]))
    }
    return Agreement(sum(len(old[name]) for name in compared), len(compared), differences, ignored)


def _series(run: StoredRun) -> defaultdict[str, list[tuple[int, Any]]]:
    series = defaultdict(list)
    for row in read_rows(metrics_file(run.log_dir)):
        for name in row.keys() - {STEP, TIMESTAMP}:
            series[name].append((row[STEP], row[name]))
    return defaultdict(list, sorted(series.items()))


def _first_difference(old: list[tuple[int, Any]], new: list[tuple[int, Any]]) -> str | None:
    for (step, value), (new_step, new_value) in zip(old, new, strict=False):
        if step != new_step:
            return f"logged at step {step}, now at step {new_step}"
        if value != new_value and repr(value) != repr(new_value):  # NaN equals nothing
            return f"at step {step}, {value!r:.60} is now {new_value!r:.60}"
    return None if len(old) == len(new) else f"{len(old):,} values, now {len(new):,}"
