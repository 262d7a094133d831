"""Nested regions, with the API of the region-profiler package."""

from rla.profiler import columns
from rla.profiler.regions import func, iter_proxy, region
from rla.profiler.reporters import ConsoleReporter, CsvReporter, SilentReporter
from rla.profiler.session import Profiler, install, uninstall
from rla.profiler.timer import Timer

__all__ = [
    "ConsoleReporter",
    "CsvReporter",
    "Profiler",
    "SilentReporter",
    "Timer",
    "columns",
    "func",
    "install",
    "iter_proxy",
    "region",
    "uninstall",
]
