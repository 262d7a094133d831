import errno
import os
import sys
import threading

import numpy as np
import pytest
import torch

import rla
from rla.checkpoints import pickles
from rla.errors import CheckpointError
from rla.run.checkpointer import BackgroundWriter
from tests.support import manifest


@pytest.fixture
def gate(monkeypatch):
    """Holds each write until it is set."""
    gate, write = threading.Event(), pickles.write_torch
    monkeypatch.setattr(pickles, "write_torch", lambda *args: gate.wait(60) and write(*args))
    yield gate
    gate.set()


def test_a_save_is_isolated_from_later_changes(project, gate):
    net, table, items = torch.nn.Linear(1, 1), np.zeros(1 << 18), [[0]]
    weight = net.weight.item()
    with rla.start("task") as run:
        run.track(net=net, table=table, items=items)
        run.checkpoint()
        net.weight.data += 1
        table += 1
        items[0].append(1)
        assert project.only_run().checkpoints() == []
        gate.set()
    _, state = project.only_run().load_checkpoint()
    assert (state["net"]["weight"].item(), state["table"].any(), state["items"]) == (weight, False, [[0]])


def test_only_one_save_is_in_flight(project, gate):
    captures = []

    class Counting:
        def state_dict(self):
            captures.append(gate.is_set())

        load_state_dict = state_dict

    with rla.start("task") as run:
        run.track(counting=Counting())
        run.checkpoint()
        threading.Timer(0.2, gate.set).start()
        run.step = 1
        run.checkpoint(wait=True)
        assert captures == [False, True] and project.only_run().checkpoints() == [0, 1]


@pytest.mark.parametrize("next_call", ["checkpoint", "finish"])
def test_a_failure_raises_at_the_next_checkpoint_or_the_end(project, monkeypatch, next_call):
    def full(*args):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(pickles, "write_torch", full)
    with pytest.raises(CheckpointError, match=r"checkpoint-0 was not saved.*No space"), rla.start("task") as run:
        run.checkpoint()
        getattr(run, next_call)()
    assert project.only_run().status == "failed" and "No space" in manifest(run)["traceback"]


@pytest.mark.parametrize(
    ("outcome", "ending", "exit_status", "status", "steps"),
    [
        ("write(*args)", "pass", 0, "finished", [0]),
        ("write(*args)", "signal.raise_signal(15)", -15, "interrupted", [0]),
        ("1 / 0", "pass", 1, "failed", []),
    ],
)
def test_exit_waits_for_the_write(project, outcome, ending, exit_status, status, steps):
    project.script(f"""
        from rla.checkpoints import pickles
        write = pickles.write_pickle
        pickles.write_pickle = lambda *args: time.sleep(0.3) or {outcome}
        rla.start("task").checkpoint()
        {ending}
    """).run(status=exit_status)
    assert (project.only_run().status, project.only_run().checkpoints()) == (status, steps)


def test_saves_leave_the_interpreters_switch_interval_as_it_was():
    usual, during = sys.getswitchinterval(), []
    writer = BackgroundWriter()
    for _ in range(20):
        writer.start(lambda: during.append(sys.getswitchinterval()))
        writer.wait()
    assert max(during) < usual == sys.getswitchinterval()
