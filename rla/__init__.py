"""rla: an experiment manager for RL and ML research. The names in `__all__` are its public surface."""

import importlib as _importlib
import sys as _sys
from types import ModuleType as _Module

from rla import errors, logger, timing
from rla.analysis.catalog import Runs, runs
from rla.many import RunBatch, start_many
from rla.metrics.values import Histogram
from rla.monitor.timers import time_record, time_record_end, time_tracker, time_used_wrap
from rla.run.observers import Observer
from rla.run.run import Run, attach, start
from rla.state.registry import register_state
from rla.stored.run import StoredRun
from rla.tester import Tester, exp_manager, tester
from rla.version import VERSION

__version__ = VERSION
__all__ = [
    "Histogram",
    "Observer",
    "Run",
    "RunBatch",
    "Runs",
    "StoredRun",
    "Tester",
    "attach",
    "errors",
    "exp_manager",
    "logger",
    "register_state",
    "runs",
    "start",
    "start_many",
    "tester",
    "time_record",
    "time_record_end",
    "time_tracker",
    "time_used_wrap",
    "timing",
]


# A pickle names a function or class by its module. These have moved since a release.
for _old, _new in {
    "analysis.stored": "stored.run",
    "monitor.interrupts": "runtime.process",
    "run.handle": "run.run",
    "sb3_protocol": "monitor.sb3_protocol",
    "starting": "run.run",
    "timers": "monitor.timers",
}.items():
    _sys.modules[f"rla.{_old}"] = _sys.modules[f"rla.{_new}"]


def __getattr__(name: str) -> _Module:
    """The timing APIs and the integrations load on first use."""
    if name in ("benchmark", "gtimer", "integrations", "lab", "profiler"):
        return _importlib.import_module(f"rla.{name}")
    raise AttributeError(f"module 'rla' has no attribute {name!r}")
