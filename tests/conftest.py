import gc
import os
import signal
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

import rla
from rla.run import current
from rla.runtime.process import end_all
from rla.text import notices, redaction
from tests.support import REPOSITORY, Project

pytest_plugins = ["tests.left_out", "tests.quick"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "2", "CUDA_VISIBLE_DEVICES": "", "GIT_CONFIG_GLOBAL": os.devnull}
# The tests keep every core busy, so the threads of numpy and torch would only spin.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(REPOSITORY / "tests/startup")]))

# A shell starts background jobs with Ctrl-C ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Hides the frameworks' million objects from the garbage collector. Each search of them takes up to a second."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """The same for a framework that a test imports."""
    before = len(sys.modules)
    result = yield
    if len(sys.modules) > before + 200:
        gc.collect()
        gc.freeze()
    return result


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Each test works in an empty folder, and leaves no run, process or singleton state behind."""
    project = Project(tmp_path / "project")
    project.folder.mkdir()
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(redaction, "_known", set())
    monkeypatch.setattr(redaction, "_pattern", None)
    monkeypatch.setattr(redaction, "_indistinct", set())
    yield project
    for process in project.processes:
        process.kill()
        process.wait()
    monkeypatch.undo()
    end_all(None)
    rla.logger.set_level("info")
    current.recorder.text.prefixes.clear()
    current.recorder.dump()
    rla.tester.__init__()
    current.clock.__init__()
    rla.tester.time_step_holder = current.clock
    forget_warnings()


def forget_warnings():
    """Some are given once per process, so a test would depend on those that ran before it."""
    for name, module in list(sys.modules.items()):
        if name.startswith("rla."):
            for value in list(vars(module).values()):
                if type(value) is notices.WarnOnce:
                    value._reported.clear()


@pytest.fixture
def tester():
    """The singleton, started."""
    rla.tester.configure("task", data_root="runs")
    rla.tester.log_files_gen()
    return rla.tester


@pytest.fixture
def on_small_disk(project):
    """Runs the project's script with `disk/` as a real 2 MB file system, whose files come back in `runs/`."""
    if subprocess.run("unshare -Urm mount -t tmpfs tmpfs /tmp", shell=True, capture_output=True).returncode:
        assert not os.environ.get("CI"), "CI needs user namespaces, to mount a small file system"
        pytest.skip("mounting a small file system needs Linux user namespaces")

    def run(shell_commands='"$0" train.py'):
        (project.folder / "disk").mkdir()
        script = f"mount -t tmpfs -o size=2m tmpfs disk && {shell_commands} && cp -r disk/runs runs"
        result = subprocess.run(["unshare", "-Urm", "sh", "-c", script, sys.executable], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    return run
