"""`install`: what is reported at exit, and where the trace goes."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from rla.errors import ConfigError
from rla.profiler.regions import tree
from rla.profiler.reporters import ConsoleReporter, Reporter
from rla.profiler.timer import Timer
from rla.profiler.trace import ChromeTrace
from rla.runtime import process
from rla.store.paths import PathLike, absolute
from rla.text import notices
from rla.timing.settings import Clock, settings


class Profiler:
    """Comes from `install`. `root` has `name`, `children` by name, and `stats`: `count`, `total`, `min`, `max`."""

    def __init__(self, reporter: Reporter, trace: ChromeTrace | None, clock: Clock | None) -> None:
        self._reporter, self._trace = reporter, trace
        self._pid = os.getpid()
        tree.reset(clock)
        self.root, self._clock = tree.root, tree.clock
        self._began = tree.now()
        tree.now()  # region-profiler's second reading, so that a counting clock gives the same table
        if trace:
            trace.begin(self.root.name, self._began)
            tree.listeners = (trace,)

    def seconds(self) -> float:
        """From `install` to `finalize`, or else until now."""
        return self.root.total if self.root.count else self._clock() - self._began

    def finalize(self) -> None:
        """Stops the root and closes the trace. Exit does this too, and then reports."""
        if self.root.count:
            return
        self.root.add(self.seconds())
        tree.listeners = ()
        if self._trace:
            self._trace.finish(self.root.name, self._began + self.root.total)

    def _report(self) -> None:
        if self._pid == os.getpid():
            self.finalize()
            if settings.is_on or self.root.children:
                self._reporter.dump_profiler(self)


_installed: list[Profiler] = []


def install(
    reporter: Reporter | None = None,
    chrome_trace_file: PathLike | None = None,
    timer_cls: Callable[[], Timer] | None = None,
) -> Profiler:
    """Starts the tree afresh, and has `reporter`, by default a ConsoleReporter, show it at exit."""
    if _installed and _installed[0]._pid == os.getpid():
        notices.warn("the profiler is already installed, and stays as it is. Call uninstall() first to change it.")
        return _installed[0]
    reporter = ConsoleReporter() if reporter is None else reporter
    if isinstance(reporter, type) or not hasattr(reporter, "dump_profiler"):
        raise ConfigError(f"reporter must be an object such as ConsoleReporter(), not {reporter!r:.80}.")
    clock = None if timer_cls is None else _clock_of(timer_cls)
    trace = ChromeTrace(absolute(chrome_trace_file)) if chrome_trace_file and settings.is_on else None
    _installed[:] = [Profiler(reporter, trace, clock)]
    process.at_exit(uninstall)
    return _installed[0]


def uninstall() -> None:
    """Reports now rather than at exit. `install` can then be called again."""
    process.cancel_at_exit(uninstall)
    if _installed:
        try:
            _installed.pop()._report()
        finally:
            tree.reset()


def _clock_of(timer_cls: Callable[[], Any]) -> Clock:
    if not isinstance(timer := timer_cls() if callable(timer_cls) else None, Timer):
        raise ConfigError(f"timer_cls must return a Timer, as `lambda: Timer(clock)` does. It is {timer_cls!r:.80}.")
    if type(timer).start is Timer.start:
        return timer.clock

    def read() -> float:
        timer.start()  # a subclass may wait for its device here
        return float(timer.begin_ts())

    return read
