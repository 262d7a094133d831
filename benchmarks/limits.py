"""The time and memory that rla takes to refuse an input past one of its limits.

Each input is tried in a fresh process that may have 1 GB, and Python's start-up is included.
"""

import argparse
import re
import resource
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from oversized import CASES, Case, attempt, prepare
from report import Report

MAX_SECONDS = 2.0
BASELINE = Case("baseline: a start with a small config", "rla.start('t', config='c.yaml')", "started", {"c.yaml": ""})


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(case: Case, rounds: int) -> Cost:
    """The median of each figure."""
    costs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            prepare(case, Path(folder))
            began, cpu_before = time.perf_counter(), cpu_seconds_of_children()
            outcome = attempt(case, Path(folder))
            costs.append(Cost(time.perf_counter() - began, cpu_seconds_of_children() - cpu_before, outcome.peak_mb))
        if not outcome.is_refusal(case):
            raise SystemExit(f"{case.name} was not refused:\n{outcome.output[-2000:]}")
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="PATTERN", help="the cases whose name matches")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    report = Report("Refusals under a cap of 1 GB")
    baseline = measure(BASELINE, options.rounds)

    def show(case: Case, cost: Cost) -> None:
        ratio = cost.cpu_seconds / baseline.cpu_seconds
        report.figure(
            case.name, f"{cost.seconds:5.2f} s, {cost.cpu_seconds:5.2f} s of CPU ({ratio:.1f}x), {cost.peak_mb:4.0f} MB"
        )

    show(BASELINE, baseline)
    costs = []
    for case in CASES:
        if re.search(options.only, case.name):
            costs.append(measure(case, options.rounds))
            show(case, costs[-1])
    if not costs:
        parser.error(f"no case matches {options.only!r}")
    report.figure("the longest, with waits for a core", f"{max(cost.seconds for cost in costs):.2f} s")
    report.target("the most CPU time", max(cost.cpu_seconds for cost in costs), MAX_SECONDS, "s")
    report.target("the most memory", max(cost.peak_mb for cost in costs) / 1024, 1, "GB")
    report.exit()


if __name__ == "__main__":
    main()
