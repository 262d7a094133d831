"""What a resume does to the libraries and builtins that a script refers to."""

import sys

import pytest
import torch

import rla


def test_a_library_in_a_folder_of_its_own_is_not_part_of_the_project(project, monkeypatch):
    for name in ("vendored_library", "own_helpers"):
        project.write(f"libs/{name}/__init__.py", "calls = []\n")
        monkeypatch.setitem(sys.modules, name, None)
        del sys.modules[name]
    project.write("libs/vendored_library-1.0.dist-info/RECORD", "vendored_library/__init__.py,,\n")
    monkeypatch.syspath_prepend(project.folder / "libs")
    script = """
import own_helpers, rla, vendored_library
with rla.start("task") as run:
    run.track_variables()
    for step in run.steps(1):
        own_helpers.calls.append(step)
        vendored_library.calls.append(step)
"""
    exec(script, {"__name__": "train"})

    _, saved = project.only_run().load_checkpoint()
    assert [name for name in saved if name.endswith(".calls")] == ["own_helpers.calls"]


def test_the_classes_of_errors_survive_a_torch_checkpoint():
    def start(state):
        with rla.start("task", resume="auto") as run:
            run.track(net=torch.nn.Linear(1, 1), state=state)
            for step in run.steps(2, checkpoint_every=1):
                if step == 0:
                    state.update(retry_on=[TimeoutError, ModuleNotFoundError], last=ConnectionError("down"))
                elif run.resumed_from is None:
                    raise InterruptedError
        return state

    with pytest.raises(InterruptedError):
        start({})
    state = start({})
    assert state["retry_on"] == [TimeoutError, ModuleNotFoundError]
    assert repr(state["last"]) == "ConnectionError('down')"
