"""Small data roots in both formats, and the command line."""

import contextlib
import pickle
import shutil
import sys
import types
from pathlib import Path

import pytest
from click.testing import CliRunner

import rla
from rla.cli import main
from tests.support import PASSWORD, REPOSITORY

OLD_DATE = "2022/03/01/21-13-03-230208"
REAL_OLD_RUNS = REPOSITORY.parent / "shared" / "rlassistant-data"


def logged(rows=(), task="task", views=("csv", "log"), **params):
    """A finished run. `rows` are pairs of a step and either a dict or the value of `y`."""
    with rla.start(task, params, config={"LOG_USED": list(views)}) as run:
        for step, values in rows.items() if isinstance(rows, dict) else rows:
            run.log(values if isinstance(values, dict) else {"y": values}, step=step)
    return rla.runs("runs", task, run.record_date)[0]


class OldRun:
    """A run's files as RLAssistant lays them out."""

    def __init__(self, csv=None, label=" 192.0.2.1 &env=Test-v1", date=OLD_DATE, task="old"):
        self.date, self.task, self._place = date, task, f"{task}/{date}{label}"
        self.log = self.folder("log")
        self.archive = Path("runs/archive_tester", f"{self._place}.pkl")
        if csv is not None:
            (self.log / "progress.csv").write_bytes(csv if isinstance(csv, bytes) else csv.encode())

    def folder(self, kind):
        (folder := Path("runs", kind, self._place)).mkdir(parents=True, exist_ok=True)
        return folder

    def pickled(self, hyper_param, password=PASSWORD, dumps=pickle.dumps, protocol=3, **attributes):
        with _rlassistant_classes() as (tester_class, clock_class):
            tester, clock = tester_class(), clock_class()
            vars(clock)["_TimeStepHolder__timesteps"] = 900
            config = {"REMOTE_SETTING": {"username": "me", "password": password, "port": 22}}
            vars(tester).update(hyper_param=hyper_param, private_config=config, time_step_holder=clock, **attributes)
            self.archive.parent.mkdir(parents=True, exist_ok=True)
            self.archive.write_bytes(dumps(tester, protocol))
        return self

    @property
    def stored(self):
        return rla.runs("runs", self.task, self.date)[0]


@contextlib.contextmanager
def _rlassistant_classes():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("RLA", "RLA.easy_log", "RLA.easy_log.tester", "RLA.easy_log.time_step"):
            patch.setitem(sys.modules, name, types.ModuleType(name))
        classes = []
        for module, name in (("RLA.easy_log.tester", "Tester"), ("RLA.easy_log.time_step", "TimeStepHolder")):
            classes.append(type(name, (), {"__module__": module}))
            setattr(sys.modules[module], name, classes[-1])
        yield classes


def copy_real_old_runs():
    if not REAL_OLD_RUNS.is_dir():
        pytest.skip("the runs that RLAssistant stored are not beside this checkout")
    shutil.copytree(REAL_OLD_RUNS, "runs", copy_function=shutil.copyfile)
    for path in [Path("runs"), *Path("runs").rglob("*")]:
        path.chmod(0o755)


def cli(*arguments, status=0, answer=None):
    result = CliRunner().invoke(main, list(map(str, arguments)), input=answer, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
