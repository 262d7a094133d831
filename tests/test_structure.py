"""Rules about where things are, which the import layers cannot state."""

import graphlib
import itertools
import pickle
import re

import grimp
import pytest

import rla
from tests.support import REPOSITORY

#: How the pickles of earlier versions name what is public, where that has moved.
OLD_NAMES = {
    "rla.analysis.stored StoredRun": rla.StoredRun,
    "rla.attaching attach": rla.attach,
    "rla.monitor.interrupts delayed_keyboard_interrupt": rla.logger.delayed_keyboard_interrupt,
    "rla.run.handle Run": rla.Run,
    "rla.sb3_protocol record_mean": rla.logger.record_mean,
    "rla.starting start": rla.start,
    "rla.tester Tester": rla.Tester,
    "rla.timers TimeTracker": type(rla.time_tracker),
    "rla.timers time_record": rla.time_record,
}


def files_with(pattern):
    sources = (REPOSITORY / "rla").rglob("*.py")
    return [path.relative_to(REPOSITORY).as_posix() for path in sources if re.search(pattern, path.read_text("utf-8"))]


def test_one_module_has_the_signal_handlers_and_exit_hooks():
    hooks = r"signal\.signal\(|atexit\.\w|register_at_fork|excepthook ="
    assert files_with(hooks) == ["rla/runtime/process.py"]


def test_one_module_writes_the_manifest():
    assert files_with(r"write_\w+\([^,]*MANIFEST_FILE") == ["rla/store/lease.py"]


def test_no_modules_or_packages_import_each_other():
    graph = grimp.build_graph("rla", cache_dir=None)
    for package in graph.modules:
        siblings = graph.find_children(package)
        needs = {name: set() for name in siblings}
        for one, other in itertools.permutations(siblings, 2):
            if graph.direct_import_exists(importer=one, imported=other, as_packages=True):
                needs[one].add(other)
        assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(siblings)


@pytest.mark.parametrize("name", OLD_NAMES)
def test_names_in_stored_pickles_still_load(name):
    assert pickle.loads(b"c" + name.replace(" ", "\n").encode() + b"\n.") is OLD_NAMES[name]


def test_importing_rla_changes_only_what_it_must(project):
    project.write(
        "train.py",
        """
        import logging, os, random, signal, sys, threading, warnings

        def process():
            return (
                [signal.getsignal(number) for number in signal.Signals],
                (sys.excepthook, threading.excepthook, sys.unraisablehook, vars(SystemExit)["code"]),
                sys.exit if sys.version_info >= (3, 12) else None,
                (threading.active_count(), sys.getswitchinterval(), sys.getrecursionlimit(), sys.stdout, sys.stderr),
                (dict(os.environ), list(sys.path), list(sys.meta_path), list(warnings.filters), os.listdir()),
                (random.getstate(), logging.getLogRecordFactory(), list(logging.root.handlers)),
            )

        before = process()
        import rla
        print("unchanged:", process() == before)
        """,
    )
    assert "unchanged: True" in project.run().stdout
