"""A small batch to look at, move and sync."""

import contextlib
from pathlib import Path

import numpy
from click.testing import CliRunner

import rla
from rla.cli import main

SCRIPT = """
    import numpy
    kill_at = int(os.environ.get("KILL_AT", -1))
    config = "rla_config.yaml" if os.path.exists("rla_config.yaml") else {"LOG_USED": ["log"]}
    with rla.start_many("task", {"lr": 2}, over={"seed": range(3)}, resume="auto", config=config) as runs:
        state = {"x": numpy.arange(3.0)}
        runs.track(state=state)
        for step in runs.steps(6):
            if step == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            state["x"] = state["x"] * 1.5 + 1
            runs.log({"x": state["x"]})
            if step % 2:
                runs.checkpoint(wait=True)
"""


class _Stopped(KeyboardInterrupt):
    pass


def train(stop_at=None, size=3, root="runs", resume="auto", each_step=lambda runs, step: None, gain=1.5, **options):
    """Six steps, each with a checkpoint. Returns the stored runs that it finds in the task."""
    options = {"config": {"LOG_USED": ["log"]}, "keep": 2} | options
    with (
        contextlib.suppress(_Stopped),
        rla.start_many("task", {"lr": 2}, over={"seed": range(size)}, root=root, resume=resume, **options) as runs,
    ):
        state = {"x": numpy.arange(float(size))}
        runs.track(state=state)
        for step in runs.steps(6):
            if step == stop_at:
                raise _Stopped
            state["x"] = state["x"] * gain + 1
            runs.log({"x": state["x"]})
            runs.checkpoint(wait=True)
            each_step(runs, step)
    return rla.runs(root, "task")


def expected(seed, steps=6):
    values = [float(seed)]
    for _ in range(steps):
        values.append(values[-1] * 1.5 + 1)
    return values[1:]


def assert_whole(run):
    """It has its source, and a checkpoint in which its own part is that of its last row."""
    step, saved = run.load_checkpoint()
    assert list(run.metrics("x")["x"]) == expected(run.params["seed"], step + 1)
    assert saved["state"]["x"][run.batch["index"]] == expected(run.params["seed"])[step]
    assert run.code_dir.is_dir()


def batches_in(root="runs"):
    """The task of each."""
    return sorted(folder.parents[4].name for folder in Path(root).glob("log/*/rla-batch/*/*/*/[0-9]*"))


def command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert status in (result.exit_code, None), result.output
    return result.output
