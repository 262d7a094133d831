"""A small data root, and ways to kill a command or fail its reads at any one file-system call."""

import builtins
import contextlib
import errno
import io
import itertools
import os
import pathlib
import shutil
import signal
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from RLA.easy_log.log_tools import DeleteLogTool, Filter

import rla
from rla.cli import main
from rla.store import departures, reader
from tests.analysis.building import OldRun
from tests.support import edit_manifest, files_under

ROOT = Path("runs")
#: RLA_TEST_FAULTS=all tries every kill and fault, which takes minutes. Otherwise some tests try a sample.
IS_THOROUGH = os.environ.get("RLA_TEST_FAULTS") == "all"
_CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.symlink", "os.truncate"}
_LOOKS = [(os, name) for name in ("stat", "lstat", "listdir", "scandir", "readlink", "access", "open")]


def build_root():
    """A long run of RLAssistant's, a long one that crashed and is tagged, and two short ones that failed."""
    OldRun("time-step,y\n500,1\n", task="task").pickled({"lr": 0.5})
    dates = []
    for step in (900, 1, 2):
        with rla.start("task", {"lr": step}, config={"LOG_USED": ["csv"]}) as run:
            run.log({"y": 1.0}, step=step)
        for kind in ("code", "results", "tmp_data", "hyperparameter"):
            shutil.rmtree(ROOT / kind, ignore_errors=True)
        for file in run.log_dir.iterdir():
            if file.name not in ("run.json", "metrics.jsonl", "progress.csv"):
                file.unlink()
        (run.checkpoint_dir / "weights").write_text(f"of {step}")
        if step == 900:
            edit_manifest(run, status="running", process=None, heartbeat="2020-01-01T00:00:00+00:00")
            (run.log_dir / "notes.json").write_text('{"tags": ["keep"], "note": ""}')
        else:
            edit_manifest(run, status="failed")
        dates.append(run.record_date)
    return dates


def delete_short_runs():
    (short := Filter()).config(Filter.SMALL_TIMESTEP, 1)
    DeleteLogTool("runs", "task", "*", short).delete_related_log(skip_ask=True)


def invoke(command):
    """`command` is the arguments of `rla`, or a function. Returns the exit status and the output."""
    if not callable(command):
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        return result.exit_code, result.output
    try:
        command()
    except OSError as error:
        return 1, str(error)
    return 0, ""


def stored_files():
    """All but the root's own hidden folders, so hidden leftovers among the runs count."""
    return {name: data for name, data in files_under(ROOT).items() if not name.startswith(".")}


def state():
    """What two ways of doing the same must agree on. The names of the trash's entries differ."""
    trash = sorted(
        (name.split("/", 1)[-1], data)
        for name, data in files_under(ROOT / ".rla-trash").items()
        if name != ".lock" and not name.endswith("moves.json")
    )
    return stored_files(), trash, len(list(ROOT.glob(".rla-trash/*/moves.json"))), departures.departures(ROOT)


def save_root(name="saved"):
    shutil.rmtree(name, ignore_errors=True)
    shutil.copytree(ROOT, name, symlinks=True)


def reset_root(name="saved"):
    shutil.rmtree(ROOT)
    shutil.copytree(name, ROOT, symlinks=True)


def killed(command, is_time):
    """Runs it in a child, which gets SIGKILL before a change to a file if `is_time()`. False if it never was."""
    child = os.fork()
    if child == 0:

        def watch(event, arguments):
            is_change = event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
            if is_change and is_time():
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(watch)
            invoke(command)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def kill_points(command, every=1):
    """Yields with the root as a kill before each change leaves it, or before only some."""
    for point in itertools.count(0, 1 if IS_THOROUGH else every):
        reset_root()
        if not killed(command, iter([False] * point + [True]).__next__):
            assert point > 3
            return
        yield point


def link_checkpoints_to_another_disk(monkeypatch):
    def rename(source, target, real=os.rename):
        if "/checkpoint/" in str(source) and Path(source).parent != Path(target).parent:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        real(source, target)

    monkeypatch.setattr(os, "rename", rename)


def _is_write(name, mode="r"):
    if name != "open":
        return False
    return mode & os.O_CREAT if isinstance(mode, int) else "r" not in mode


# Python 3.10's pathlib keeps the functions that it found at import.
_ACCESSOR = getattr(pathlib, "_normal_accessor", None)
_PATHLIB_LOOKS = [(_ACCESSOR, name) for name in ("open", "stat", "listdir", "scandir") if _ACCESSOR]


@contextlib.contextmanager
def failing_looks(first=-1, times=0, code=errno.EIO):
    """Fails look number `first` in the root, and the next looks at its path. Yields the paths looked at."""
    root, seen, failures = str(ROOT.absolute()), [], []

    def failing(name, real):
        def look(*arguments, **options):
            path = str(arguments[0]) if arguments else ""
            if path.startswith(root) and not _is_write(name, *arguments[1:2]):
                seen.append(path)
                if 0 <= first < len(seen) and path == seen[first] and len(failures) < times:
                    failures.append(path)
                    if name == "access":
                        return False
                    raise OSError(code, os.strerror(code), path)
            return real(*arguments, **options)

        return look

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "RETRY_WAITS", (0,) * len(reader.RETRY_WAITS))
        for module, name in [*_LOOKS, (io, "open"), (builtins, "open"), *_PATHLIB_LOOKS]:
            patch.setattr(module, name, failing(name, getattr(module, name)))
        yield seen
