import sys

import pytest

import rla.gtimer as gt
from rla import logger, profiler, timing
from rla.gtimer.stamping import defaults


class ManualClock:
    """Moves only when told to, however often it is read."""

    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now

    def wait(self, seconds):
        self.now += seconds


@pytest.fixture(autouse=True)
def fresh_timers():
    timing.set_clock(None)
    yield
    profiler.uninstall()
    logger.finish_loop()
    defaults.__init__()
    sys.modules["rla.monitor.indicators"]._indicators.clear()
    timing.set_enabled(True), timing.set_sync(None), timing.set_clock(None), gt.reset_root()


@pytest.fixture
def clock():
    timing.set_clock(manual := ManualClock())
    return manual
