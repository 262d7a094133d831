"""Skips a test that fails for want of a development package that has no release for this Python or platform.

`scripts/setup.sh` leaves those out. CI skips nothing.
"""

import os
import re
from importlib import metadata

import pytest

from tests.support import REPOSITORY

_MODULES = {"tensorflow": {"tensorflow", "keras"}, "tensorflow-cpu": set()}
#: In Python's words, and in rla's.
_ASKS_FOR = re.compile(r"(?:No module named \\?'|Run `pip install )(\w+)")


def absent_modules():
    names = re.findall(r"^\w[\w.-]*", (REPOSITORY / "requirements/dev.txt").read_text(), re.MULTILINE)
    absent = [name for name in names if not any(metadata.distributions(name=name))]
    return {module for name in absent for module in _MODULES.get(name, {name.lower().replace("-", "_")})}


def skip_if_a_package_is_absent(report):
    """The text also has the errors of the processes that the test started."""
    if report.failed and not os.environ.get("CI"):
        wanted = _ASKS_FOR.findall(report.longreprtext + report.capstderr)
        if absent := {module.lower() for module in wanted} & absent_modules():
            report.outcome = "skipped"
            report.longrepr = (report.fspath, 0, f"needs {min(absent)}, which is not installed for this Python")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skip_if_a_package_is_absent((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skip_if_a_package_is_absent((yield))
