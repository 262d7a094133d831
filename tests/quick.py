"""`--quick`: the tests that start no other program, and load no TensorFlow or Ray.

That is where the suite's time goes. The rule is applied as each test runs, so a new test needs no entry anywhere.
The marks `quick` and `slow` overrule it.
"""

import os
import re
import sys
import threading
from collections import Counter

import pytest

#: Such a file is not even imported.
_SLOW_FILE = re.compile(
    r"^((import|from) (tensorflow|keras|ray|tests\.sweep\.clusters)\b|pytestmark = pytest.mark.slow)", re.MULTILINE
)
_SECONDS_WORTH_NAMING = 10


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Run only the quick tier.")


def pytest_configure(config):
    if config.getoption("quick"):
        config.pluginmanager.register(QuickTier())


class QuickTier:
    def __init__(self):
        self._may_start_programs = True
        self._pid = os.getpid()
        self._seconds = Counter()
        sys.addaudithook(self._audit)

    def pytest_ignore_collect(self, collection_path):
        if collection_path.match("test_*.py") and _SLOW_FILE.search(collection_path.read_text("utf-8")):
            return True
        return None

    def pytest_collection_modifyitems(self, config, items):
        slow = [item for item in items if item.get_closest_marker("slow") or "browser" in item.fixturenames]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        self._may_start_programs = bool(item.get_closest_marker("quick"))
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self):
        self._may_start_programs = True

    def pytest_runtest_logreport(self, report):
        self._seconds[report.nodeid] += report.duration

    def pytest_terminal_summary(self, terminalreporter):
        for test, seconds in self._seconds.most_common():
            if seconds > _SECONDS_WORTH_NAMING:
                terminalreporter.line(f"{seconds:.0f} s: consider pytest.mark.slow for {test}")

    def _audit(self, event, arguments):
        if event != "subprocess.Popen" or self._may_start_programs:
            return
        # Every run asks git about its project. And only the test's own thread can be skipped.
        is_git = os.path.basename(arguments[0]) == "git"
        is_the_test = os.getpid() == self._pid and threading.current_thread() is threading.main_thread()
        if is_the_test and not is_git and _package_that_starts() in ("rla", "tests"):
            pytest.skip("starts a program, so it is not in the quick tier")


def _package_that_starts():
    """Some libraries run a small program when they are imported."""
    frame = sys._getframe(2)
    while frame.f_globals["__name__"] == "subprocess":
        frame = frame.f_back
    return frame.f_globals["__name__"].partition(".")[0]
