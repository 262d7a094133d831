"""What a resume cannot restore is named by the first checkpoint, and a changed set-up by an error."""

import dataclasses
import itertools
import sys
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
    if sys.version_info >= (3, 14):  # itertools shows no state any more
        with pytest.raises(CheckpointError, match=r"'state\.tasks' is a cycle"):
            train({"state": {"tasks": tasks}}, lambda step: next(tasks))
    else:
        train({"state": {"tasks": tasks}}, lambda step: next(tasks))
        assert "'state.tasks' is a cycle" in capsys.readouterr().err


def test_a_hook_added_in_training_is_named(capsys):
    net = nn.Sequential(nn.Linear(1, 1))
    train({"net": net}, lambda step: net[0].register_forward_hook(lambda *arguments: None))
    assert "'net.0' has a hook" in capsys.readouterr().err


def test_a_hook_that_training_removes_or_puts_on_a_tensor_is_named(capsys):
    net = nn.Linear(1, 1)
    handle = net.register_forward_hook(lambda *arguments: None)
    train({"net": net}, lambda step: (handle.remove(), net.bias.register_hook(torch.neg)))
    warning = capsys.readouterr().err
    assert "'net' has a hook that was removed" in warning and "'net.bias' has a hook that was added" in warning


def test_a_gradient_that_spans_the_checkpoint_is_named_when_it_is_computed():
    def script(stop_at):
        net, outputs = nn.Linear(1, 1), []

        def advance(step):
            outputs.append(net(torch.ones(1)))
            if step == 4:
                sum(outputs).backward()

        train({"net": net, "outputs": outputs}, advance, stop_at)

    with pytest.raises(Stop):
        script(2)
    script(None)
    (problem,) = rla.runs("runs")[-1].resumes[0]["problems"]
    assert "'outputs'" in problem and "gradient is lost" in problem


@pytest.mark.parametrize("is_used", [True, False])
def test_a_loaders_iterator_is_named_if_training_uses_it(is_used, capsys):
    with start() as run:
        batches = iter(torch.utils.data.DataLoader(range(9)))
        run.track_variables()
        for _ in run.steps(2, checkpoint_every=1):
            assert not is_used or next(batches) < 2
    assert ("'batches' is a DataLoader's iterator" in capsys.readouterr().err) == is_used


def forgets_the_optimizer(run, net, optimizer):
    run.track(net=net)
    for _ in run.steps(2, checkpoint_every=1):
        net(torch.ones(1)).backward(), optimizer.step()


def tracks_a_state_dict(run, net, optimizer):
    run.track(optimizer=optimizer.state_dict())


def tracks_a_dict_of_numbers(run, net, optimizer):
    episodes = 0
    run.track(counts={"episodes": episodes})
    for _ in run.steps(2, checkpoint_every=1):
        episodes += 1


def tracks_an_attribute(run, net, optimizer):
    agent = SimpleNamespace(obs=np.zeros(1))
    run.track(obs=agent.obs)
    for _ in run.steps(2, checkpoint_every=1):
        agent.obs = agent.obs + 1


def tracks_in_the_loop(run, net, optimizer):
    for _ in run.steps(2, checkpoint_every=1):
        run.track(net=net)


def zips_the_steps(run, net, optimizer):
    run.track(net=net)
    for step, batch in zip(run.steps(2, checkpoint_every=1), range(5), strict=False):
        assert step == batch


def counts_the_steps(run, net, optimizer):
    run.track(net=net)
    for count, step in enumerate(run.steps(2, checkpoint_every=1)):
        assert step == count


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (forgets_the_optimizer, "'optimizer' trains tracked weights"),
        (tracks_a_state_dict, "'optimizer' is an optimizer's state dict"),
        (tracks_a_dict_of_numbers, "'episodes' has been bound"),
        (tracks_an_attribute, "'agent.obs' has been bound"),
        (tracks_in_the_loop, "inside the loop"),
        (zips_the_steps, "zip() of run.steps"),
        (counts_the_steps, "enumerate() of run.steps"),
    ],
)
def test_a_common_mistake_gets_one_warning(script, words, capsys):
    net = nn.Linear(1, 1)
    with start() as run:
        script(run, net, torch.optim.Adam(net.parameters()))
    (warning,) = warnings_in(capsys.readouterr().err)
    assert words in warning


def test_a_counter_that_the_set_up_resets_after_its_restore_is_named():
    def script(stop_at):
        with start() as run:
            trainer = SimpleNamespace(updates=0)
            run.track(trainer=trainer)
            trainer.updates = 0
            for step in run.steps(6, checkpoint_every=2):
                trainer.updates += 1
                if step == stop_at:
                    raise Stop

    with pytest.raises(Stop):
        script(2)
    script(None)
    assert "'trainer.updates' was changed" in rla.runs("runs")[-1].resumes[0]["problems"][0]


def test_a_handler_that_comes_after_tracking_is_refused_before_training():
    class Simulator:
        pass

    with pytest.raises(ConfigError, match="too late"), start() as run:
        run.track(simulator=Simulator())
        rla.register_state(Simulator, repr, getattr)
        next(run.steps(2))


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
