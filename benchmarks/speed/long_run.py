"""Whether time per row or memory grows over a million rows."""

import statistics
import tempfile
import time

import psutil
from report import Report

from speed import loggers
from speed.rows import FLAT, ROWS, cost


def measure(report: Report) -> None:
    """Each block of rows is set against a bare write just before it, as the machine's speed drifts."""
    rows, ratios, resident = loggers.float_rows(ROWS), [], []
    with tempfile.TemporaryDirectory() as folder:
        logger = loggers.rla(folder)
        log = next(logger)
        for first in range(0, 1_000_000, len(rows)):
            bare = cost(loggers.bare, rows)[0]
            start = time.perf_counter()
            for step, row in enumerate(rows, first):
                log(step, row)
            ratios.append((time.perf_counter() - start) / len(rows) * 1e6 / bare)
            resident.append(psutil.Process().memory_info().rss / 1e6)
        next(logger, None)
    fifth = len(ratios) // 5
    growth = statistics.median(ratios[-fifth:]) / statistics.median(ratios[:fifth])
    report.target("the last 200,000 of 1,000,000 rows against the first", growth, FLAT)
    report.target("memory growth from 100,000 to 1,000,000 rows", resident[-1] - resident[4], at_most=10, unit="MB")
