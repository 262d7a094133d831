"""What a resume cannot restore is named by the first checkpoint, and a changed set-up by an error."""

import dataclasses
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import rla
from rla.errors import CheckpointError, ConfigError
from tests.support import warnings_in


class Stop(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class State:
    weights: object


def start():
    return rla.start("silent", resume="auto", config={"LOG_USED": ["csv"]})


def train(tracked, advance=lambda step: None, stop_at=None):
    with start() as run:
        run.track(**tracked)
        for step in run.steps(6, checkpoint_every=2):
            advance(step)
            if step == stop_at:
                raise Stop


@pytest.mark.parametrize(
    ("first", "following"),
    [(np.zeros(2), lambda obs: obs + 1), (State(np.zeros(2)), lambda state: State(state.weights + 1))],
    ids=["array", "frozen dataclass"],
)
def test_a_tracked_variable_that_the_loop_binds_again_is_named(first, following, capsys):
    def script(stop_at):
        with start() as run:
            obs = first
            run.track(obs=obs)
            for step in run.steps(6, checkpoint_every=2):
                obs = following(obs)
                if step == stop_at:
                    raise Stop

    with pytest.raises(Stop):
        script(2)
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "'obs'" in warning and "track_variables" in warning
    script(None)
    assert rla.runs("runs")[-1].resumes == [{"step": 1, "problems": [warning.removeprefix("rla: warning: ")]}]


def test_a_generator_that_training_made_is_named_by_its_path(capsys):
    agent = SimpleNamespace(loaders=[None])
    train({"agent": agent}, lambda step: agent.loaders.insert(0, (n for n in range(3))) if step == 0 else None)
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "'agent.loaders[0]' is a generator" in warning and "position" in warning


def test_an_iterator_that_the_script_holds_is_exact_or_named(capsys):
    tasks = itertools.cycle("abc")
    train({"state": {"tasks": tasks}}, lambda step: next(tasks))
    assert "'state.tasks' is a cycle" in capsys.readouterr().err


def test_a_hook_added_in_training_is_named(capsys):
    net = nn.Sequential(nn.Linear(1, 1))
    train({"net": net}, lambda step: net[0].register_forward_hook(lambda *arguments: None))
    assert "'net.0' has a hook" in capsys.readouterr().err


def agent_with(width=2, activation=nn.ReLU, heads=1, optimizer=torch.optim.Adam, rows=4):
    net = nn.Sequential(nn.Linear(2, width), activation())
    others = [nn.Linear(1, 1) for _ in range(heads)]
    return SimpleNamespace(net=net, heads=others, optimizer=optimizer(net.parameters()), rows=np.zeros(rows))


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"width": 3}, "agent.net.0.weight"),
        ({"activation": nn.Tanh}, "agent.net.1"),
        ({"heads": 2}, "agent.heads[1]"),
        ({"heads": 0}, "agent.heads[0]"),
        ({"optimizer": torch.optim.SGD}, "agent.optimizer"),
        ({"rows": 5}, "agent.rows"),
    ],
)
def test_a_changed_set_up_is_an_error_with_the_path_and_the_run_stays_resumable(change, path):
    saved, resumed = agent_with(), agent_with()
    with pytest.raises(Stop):
        train({"agent": saved}, stop_at=2)
    with pytest.raises(CheckpointError) as error:
        train({"agent": agent_with(**change)})
    assert repr(path) in str(error.value)
    train({"agent": resumed})
    (run,) = rla.runs("runs")
    assert run.status == "finished" and torch.equal(resumed.net[0].weight, saved.net[0].weight)


@pytest.mark.parametrize("is_compiled_first", [True, False])
@pytest.mark.parametrize("is_inner", [True, False])
def test_torch_compile_may_be_on_in_one_start_and_off_in_the_next(is_compiled_first, is_inner, capsys):
    def script(is_compiled, stop_at):
        net = nn.Linear(1, 1)
        nn.init.zeros_(net.bias)
        used = torch.compile(net, backend="eager") if is_compiled else net
        train({"net": nn.Sequential(used) if is_inner else used}, lambda step: net.bias.data.add_(1), stop_at)
        return net.bias.item()

    with pytest.raises(Stop):
        script(is_compiled_first, 2)
    assert script(not is_compiled_first, None) == 6
    assert warnings_in(capsys.readouterr().err) == []


def test_into_restores_by_identity_from_a_tracked_checkpoint():
    saved, fresh = agent_with(), agent_with()
    train({"agent": saved, "other": [1]}, lambda step: saved.rows.fill(step))
    rows, weight = fresh.rows, fresh.net[0].weight
    step, contents = rla.runs("runs")[-1].load_checkpoint(into={"agent": fresh})
    assert (step, contents["other"], rows.tolist()) == (5, [1], [5] * 4)
    assert torch.equal(weight, saved.net[0].weight) and fresh.optimizer.param_groups[0]["params"][0] is weight


def test_a_handler_is_found_by_a_dotted_name_and_serves_subclasses(project, monkeypatch):
    def load(simulator, state):
        simulator.calls = ["loaded", state]

    rla.register_state("later_simulator.Simulator", lambda simulator: len(simulator.calls), load)
    project.write("later_simulator.py", "class Simulator: calls = ()\nclass Faster(Simulator): pass")
    monkeypatch.syspath_prepend(project.folder)
    from later_simulator import Faster

    saved, resumed = Faster(), Faster()
    with pytest.raises(Stop):
        train({"pool": [saved]}, lambda step: setattr(saved, "calls", [0] * 7), stop_at=2)
    train({"pool": [resumed]})
    assert resumed.calls == ["loaded", 7]


@pytest.mark.parametrize("arguments", [("Simulator", len, len), (object(), len, len), (State, None, len)])
def test_register_state_refuses_what_it_cannot_use(arguments):
    with pytest.raises(ConfigError, match="register_state takes"):
        rla.register_state(*arguments)
