"""What the tests of stopped and resumed trainings share."""

import signal
import textwrap

import numpy as np
import pandas as pd

import rla
from tests.support import history

KILLED, TERMINATED = -signal.SIGKILL, 128 + signal.SIGTERM
WALL_CLOCK = ["time/fps", "time/time_elapsed"]

#: `STOP=SIGTERM@7` makes `reach(7)` send that signal to the process group, as a scheduler does.
PRELUDE = """
import os, signal, sys
import rla
ROOT = os.environ.get("ROOT", "runs")

def reach(place):
    name, _, at = os.environ.get("STOP", "").partition("@")
    if at == str(place):
        del os.environ["STOP"]
        if name == "error":
            raise RuntimeError("broken")
        if name == "SIGKILL":
            rla.run.current.run.checkpointer.wait()  # so that it is certain which checkpoint is the newest
        os.killpg(0, getattr(signal, name))
"""


def write(project, *parts):
    return project.write("train.py", PRELUDE + "".join(map(textwrap.dedent, parts)))


def assert_same(one, other):
    if isinstance(one, dict):
        assert one.keys() == other.keys()
        one, other = list(one.values()), [other[key] for key in one]
    if isinstance(one, list | tuple):
        for pair in zip(one, other, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(one, other)


def assert_as_uninterrupted(project, *keys):
    """Compares the run with that under `whole/`: all rows, and these parts of the last checkpoint. Returns it."""
    run, (whole,) = project.only_run(), rla.runs(project.folder / "whole")
    assert run.status == whole.status == "finished"
    rows, expected = (history(one).drop(columns=WALL_CLOCK, errors="ignore") for one in (run, whole))
    assert len(rows) > 2
    pd.testing.assert_frame_equal(rows, expected, check_exact=True, check_like=True)
    (step, state), (expected_step, expected_state) = run.load_checkpoint(), whole.load_checkpoint()
    assert step == expected_step
    for key in keys:
        assert_same(state["trained"][key], expected_state["trained"][key])
    return run
