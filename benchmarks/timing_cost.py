"""What a region and a stamp cost, beside region-profiler and gtimer. A run is open, so the times are being kept."""

import statistics
import tempfile
import time
from collections.abc import Callable
from types import ModuleType

import gtimer
import region_profiler
from region_profiler.reporters import SilentReporter
from report import Report

import rla
import rla.gtimer
import rla.profiler

ROUNDS, CALLS = 31, 20_000


class TwoClocks:
    def __enter__(self) -> None:
        self.start = time.perf_counter()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.seconds = time.perf_counter() - self.start


def bare() -> None:
    for _ in range(CALLS):
        with TwoClocks():
            pass


def regions(api: ModuleType) -> None:
    for _ in range(CALLS):
        with api.region("a"):
            pass


def stamps(api: ModuleType) -> None:
    api.reset_root()
    for _ in range(CALLS):
        api.stamp("a", unique=False)


def loop_of_stamps(api: ModuleType) -> None:
    api.reset_root()
    for _ in api.timed_for(range(CALLS // 4)):
        api.stamp("a")
        api.stamp("b")
        api.stamp("c")
        api.stamp("d")


def microseconds_per_call(*contenders: Callable[[], None]) -> list[float]:
    """Medians of interleaved rounds, so that a busy moment hits all alike."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for contender, values in zip(contenders, times, strict=True):
            start = time.perf_counter()
            contender()
            values.append((time.perf_counter() - start) / CALLS * 1e6)
    return [statistics.median(values) for values in times]


def main() -> None:
    report = Report("Timing")
    region_profiler.install(SilentReporter([]))
    rla.profiler.install(rla.profiler.SilentReporter())
    with tempfile.TemporaryDirectory() as root, rla.start("benchmark", root=root, config={"LOG_USED": "csv"}):
        floor, peer, ours = microseconds_per_call(bare, lambda: regions(region_profiler), lambda: regions(rla.profiler))
        report.figure("a bare context manager with two clock readings", f"{floor:.2f} us")
        report.figure("region-profiler: an empty region", f"{peer:.2f} us")
        report.figure("rla: an empty region", f"{ours:.2f} us")
        report.target("  against region-profiler", ours / peer, at_most=1 / 2.5)
        for title, program in (("a stamp", stamps), ("a stamp in a timed loop of four", loop_of_stamps)):
            peer, ours = microseconds_per_call(lambda run=program: run(gtimer), lambda run=program: run(rla.gtimer))
            report.figure(f"gtimer: {title}", f"{peer:.2f} us")
            report.figure(f"rla: {title}", f"{ours:.2f} us")
            report.target("  against gtimer", ours / peer, at_most=1)
        rla.timing.set_enabled(False)
        region, stamp = microseconds_per_call(lambda: regions(rla.profiler), lambda: stamps(rla.gtimer))
        report.figure("rla, switched off: a region; a stamp", f"{region:.2f} us; {stamp:.2f} us")
    report.exit()


if __name__ == "__main__":
    main()
