import array
import collections
import copy
import dataclasses
import functools
import random
import threading
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

import rla
from rla.errors import CheckpointError, ConfigError


def checkpoint(**objects):
    with rla.start("task") as run:
        run.track(**objects)
        run.checkpoint()
    return run.record_date


def restore(date, **objects):
    with rla.start("task", resume=date) as run:
        run.track(**objects)
        list(run.steps(0))


@dataclasses.dataclass(slots=True)
class Slotted:
    n: int


class WithSetstate:
    def __init__(self, n):
        self.n = n

    def __getstate__(self):
        return [self.n]

    def __setstate__(self, state):
        (self.n,) = state


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda n: {"a": n, n: [n]}, dict),
        (lambda n: collections.defaultdict(lambda: 0, {n: n}), dict),
        (lambda n: collections.Counter([n, n]), dict),
        (lambda n: [n] * n, list),
        (lambda n: {n}, set),
        (lambda n: collections.deque([n], maxlen=3), list),
        (lambda n: bytearray(n), bytes),
        (lambda n: array.array("i", [n]), list),
        (lambda n: np.full((2, 2), n), np.ndarray.tolist),
        (lambda n: torch.full((2,), n / 1, requires_grad=True), torch.Tensor.tolist),
        (lambda n: {"loss": torch.ones(1, requires_grad=True) * n}, lambda state: state["loss"].item()),
        (Slotted, lambda obj: obj.n),
        (WithSetstate, lambda obj: obj.n),
        (random.Random, random.Random.random),
        (np.random.default_rng, np.random.Generator.random),
        (np.random.RandomState, np.random.RandomState.rand),
        (np.random.Philox, np.random.Philox.random_raw),
        (lambda n: torch.Generator().manual_seed(n), lambda rng: torch.rand(1, generator=rng)),
    ],
)
def test_each_kind_of_object_is_restored_in_place(make, read):
    original, fresh = make(1), make(2)
    restore(checkpoint(thing=original), thing=fresh)
    assert read(fresh) == read(original)


class Agent:
    """Holds its parts the way research code does: shared with each other and with the script."""

    def __init__(self, net, rng, seed):
        torch.manual_seed(seed)
        self.net, self.rng = net, rng
        self.nets = {"critics": [nn.Linear(2, 1), nn.Linear(2, 1)]}
        self.log_alpha = torch.zeros(1, requires_grad=True)
        self.optimizer = torch.optim.Adam([*net.parameters(), *self.nets["critics"][1].parameters(), self.log_alpha])
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 2, 0.5)
        self.steps = 0
        self.scale = lambda: self.steps + 1
        self.forward = functools.partial(self._forward, 1)
        self.lock, self.me = threading.Lock(), self

    def _forward(self, offset, x):
        return self.nets["critics"][1](self.net(x)) + self.log_alpha + offset

    def train(self):
        self.optimizer.zero_grad()
        loss = self.forward(torch.tensor(self.rng.random(2), dtype=torch.float32)).sum() * self.scale()
        loss.backward()
        self.optimizer.step(), self.scheduler.step()
        self.steps += 1
        return loss.item()


@pytest.mark.parametrize(
    "calls", [[["agent"]], [["agent", "net", "rng"]], [["agent"], ["net"], ["rng"]], [["rng", "net"], ["agent"]]]
)
def test_references_between_objects_survive(calls):
    def build(seed):
        net, rng = nn.Linear(2, 2), np.random.default_rng(seed)
        return {"net": net, "rng": rng, "agent": Agent(net, rng, seed)}

    original, fresh = build(0), build(1)
    for _ in range(3):
        original["agent"].train()
    date = checkpoint(**{name: original[name] for call in calls for name in call})
    with rla.start("task", resume=date) as run:
        for call in calls:
            run.track(**{name: fresh[name] for name in call})
    agent = fresh["agent"]
    assert agent.net is fresh["net"] and agent.rng is fresh["rng"] and agent.me is agent
    assert [agent.train() for _ in range(3)] == [original["agent"].train() for _ in range(3)]


def test_a_reference_that_moved_between_tracked_objects_moves_back():
    first, second, fresh_first, fresh_second = (nn.Linear(1, 1) for _ in range(4))
    holder = SimpleNamespace(active=fresh_first)
    restore(
        checkpoint(holder=SimpleNamespace(active=second), a=first, b=second),
        holder=holder,
        a=fresh_first,
        b=fresh_second,
    )
    assert holder.active is fresh_second and fresh_first.weight == first.weight


def test_a_constant_that_the_fresh_object_refers_to_is_not_overwritten():
    start, date = np.zeros(2), None
    for _ in range(3):
        walker = SimpleNamespace(position=start)
        with rla.start("task", resume=date) as run:
            run.track(walker=walker)
            if date is None:
                walker.position = walker.position + 5
            run.step = run.step + 1
            run.checkpoint()
        date = run.record_date
        assert (list(walker.position), list(start)) == ([5, 5], [0, 0])


def test_other_names_for_inner_arrays_and_lists_stay_valid():
    def build(n):
        tree, returns = np.full(4, n), [n]
        return tree, returns, SimpleNamespace(tree=tree, leaves=tree[2:], logs={"returns": returns})

    tree, returns, holder = build(0)
    restore(checkpoint(holder=build(7)[2]), holder=holder)
    holder.leaves += 1
    assert (list(tree), returns) == ([7, 7, 8, 8], [7]) and holder.logs["returns"] is returns


def test_what_a_module_holds_beside_its_state_dict():
    class Learner(nn.Module):
        def __init__(self, rate):
            super().__init__()
            self.net, self.dropout, self.updates = nn.Linear(1, 1), nn.Dropout(rate), 0
            self.optimizers = [torch.optim.Adam(self.parameters())]

        def update(self):
            self.zero_grad(), self.net(torch.ones(1)).square().backward(), self.optimizers[0].step()
            self.updates += 1
            return self.net.weight.item()

    original, fresh = Learner(0.1), Learner(0.5)
    with rla.start("task") as run:
        run.track(agent=original)
        original.update(), original.update(), original.dropout.eval()
        run.checkpoint()
    restore(run.record_date, agent=fresh)
    assert (fresh.updates, fresh.dropout.training, fresh.dropout.p) == (2, False, 0.5)
    assert fresh.update() == original.update()


@pytest.mark.parametrize("make", [lambda: gym.make("CartPole-v1"), lambda: gym.make_vec("CartPole-v1", 2, "sync")])
def test_an_environment_goes_on_mid_episode(make):
    def play(env):
        return [env.step(env.action_space.sample())[0].tolist() for _ in range(3)] + env.reset()[0].tolist()

    env, fresh = make(), make()
    env.reset(seed=0), env.step(env.action_space.sample())
    restore(checkpoint(env=env), env=fresh)
    assert play(fresh) == play(env)


def test_a_simulator_that_pickles_without_its_state_is_pointed_out(capsys):
    class Simulator(gym.utils.EzPickle):
        pass

    checkpoint(env=SimpleNamespace(inner=Simulator()))
    assert "'env' holds a Simulator, whose pickle leaves out" in capsys.readouterr().err


def test_a_tracked_checkpoint_is_a_dict_that_plain_torch_loads(project):
    net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    net[1].weight = net[0].weight
    checkpoint(net=net, optimizer=torch.optim.Adam(net.parameters()), counts={"a": 1}, rng=np.random.default_rng())
    state = torch.load(project.only_run().checkpoint_dir / "checkpoint-0.pt")
    assert list(state) == ["net", "optimizer", "counts", "rng"] and state["counts"] == {"a": 1}
    assert state["net"]["0.weight"].data_ptr() == state["net"]["1.weight"].data_ptr()
    assert state["net"]._metadata == net.state_dict()._metadata


def stepped_adam(size):
    weight = torch.ones(size, requires_grad=True)
    optimizer = torch.optim.Adam([weight])
    weight.sum().backward(), optimizer.step()
    return optimizer


@pytest.mark.parametrize(
    ("saved", "live", "message"),
    [
        ({"policy": []}, {"polcy": []}, "'polcy' is tracked, but checkpoint-0 has no such name. Did you mean 'policy'"),
        ({"a": [], "buffer": []}, {"a": []}, "holds 'buffer', which the run does not track"),
        ({"net": nn.Linear(2, 2)}, {"net": nn.Linear(2, 3)}, "(?s)'net' cannot be restored.*size mismatch"),
        ({"opt": stepped_adam(2)}, {"opt": stepped_adam(3)}, r"'opt'.*shape \(3,\).*\(2,\)"),
        ({"table": np.zeros(1)}, {"table": np.zeros(3)}, r"'table'.*shape \(3,\)"),
        ({"table": np.zeros(1)}, {"table": np.zeros(1, int)}, "'table'.*dtype"),
        ({"w": torch.zeros(1)}, {"w": torch.zeros(3)}, "'w'.*shape"),
        ({"b": SimpleNamespace(data=np.zeros(1))}, {"b": SimpleNamespace(data=np.zeros(9))}, r"'b\.data'.*shape"),
        ({"x": []}, {"x": {}}, "'x'.*saved as a list"),
        ({"nets": {"critic": nn.Linear(1, 1)}}, {"nets": {}}, r"'nets\.critic'.*does not exist"),
    ],
)
def test_a_mismatch_is_an_error_that_names_it_and_costs_nothing(saved, live, message, project):
    date = checkpoint(**saved)
    with pytest.raises(CheckpointError, match=message):
        restore(date, **live)
    restore(date, **copy.deepcopy(saved))
    assert project.only_run().status == "finished"


@pytest.mark.parametrize("value", [1, 0.5, "text", None, (1,), np.float32(1), len, lambda: 0])
def test_what_cannot_be_restored_in_place_is_refused_at_once(value):
    with pytest.raises(ConfigError, match=r"'epsilon' is of type .*Keep it in a dict"):
        rla.start("task").track(epsilon=value)


def test_what_cannot_be_copied_is_named():
    with pytest.raises(CheckpointError, match="'loader' cannot be saved"):
        checkpoint(loader={"batches": (n for n in "a")})
    with pytest.raises(CheckpointError, match="'loader' cannot be saved"), rla.start("task") as run:
        run.track(loader={"batches": (n for n in "a")})
        next(run.steps(10**6))
