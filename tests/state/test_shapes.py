"""Awkward shapes of state. Each is run straight, and stopped and resumed twice, and must give the same values."""

import collections
import copy
import csv
import dataclasses
import enum
import functools
import gzip
import heapq
import io
import itertools
import logging
import queue
import random
import sys
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import rla

SHAPES = []
Transition = collections.namedtuple("Transition", "obs reward")


def shape(build):
    SHAPES.append(build)
    return build


class Stop(Exception):
    pass


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@dataclasses.dataclass(frozen=True)
class Cell:
    row: int


@dataclasses.dataclass(frozen=True, slots=True)
class Bundle:
    net: object


class Phase(enum.Enum):
    WARM = 0
    HOT = 1


class AttributeDict(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


def learner(net=None, make=torch.optim.Adam):
    net = net or nn.Linear(2, 1)
    return net, make(net.parameters(), 0.05)


def fit(net, optimizer):
    optimizer.zero_grad()
    loss = net(torch.randn(4, 2)).square().mean()
    loss.backward()
    optimizer.step()
    return loss.item()


def train(build, root, stop_at=None):
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    tracked, advance = build()
    with rla.start("shapes", root=root, resume="auto", config={"LOG_USED": ["csv"]}) as run:
        for objects in tracked if isinstance(tracked, list) else [tracked]:
            run.track(**objects)
        for step in run.steps(14, checkpoint_every=4):
            run.log({"value": float(advance(step))})
            if step == stop_at:
                raise Stop


def values(root):
    return rla.runs(root)[-1].metrics("value")["value"].tolist()


def nested(inner, depth):
    for level in range(depth):
        inner = [inner] if level % 3 else Box(inner=inner)
    return inner


@shape
def net_far_down():
    net, optimizer = learner()
    return {"holder": [nested(net, 1500)], "optimizer": optimizer}, lambda step: fit(net, optimizer)


@shape
def nets_under_odd_keys():
    nets = {key: nn.Linear(2, 1) for key in (("red", 0), Phase.HOT, Cell(1), None, 0.5, frozenset({1}))}
    optimizer = torch.optim.SGD([p for net in nets.values() for p in net.parameters()], 0.1, momentum=0.9)
    others = list(nets.values())
    return {"nets": nets, "optimizer": optimizer}, lambda step: fit(others[step % 6], optimizer) + len(nets)


@shape
def nets_in_a_set_and_as_keys():
    nets = [nn.Linear(2, 1) for _ in range(4)]
    state = Box(pool=set(nets), wins=dict.fromkeys(nets, 0))

    def advance(step):
        state.wins[nets[step % 4]] += step
        nets[step % 4].bias.data += 1
        return sum(state.wins[net] * net.bias.item() for net in nets if net in state.pool)

    return {"state": state}, advance


@shape
def nets_swap_places():
    (first, optimizer), second = learner(), nn.Linear(2, 1)
    agent = Box(online=first, target=second, bundle=Bundle(first))

    def advance(step):
        agent.online, agent.target = agent.target, agent.online
        return fit(agent.bundle.net, optimizer) + agent.online.bias.item() + second.bias.item()

    return {"agent": agent, "optimizer": optimizer}, advance


@shape
def reference_to_what_is_tracked_later():
    (net, optimizer), holder = learner(), Box(best=None)

    def advance(step):
        holder.best = holder.best or (net, [optimizer])
        return fit(net, optimizer) + holder.best[0].bias.item() + (holder.best[1][0] is optimizer)

    return [{"holder": holder}, {"net": net}, {"optimizer": optimizer}], advance


@shape
def learner_replaced_in_training():
    agent = Box()

    def advance(step):
        if step % 6 == 0:
            layers = nn.utils.spectral_norm(nn.Linear(2, 3)), nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, 1)
            agent.net, agent.optimizer = learner(nn.Sequential(*layers))
            agent.scheduler = torch.optim.lr_scheduler.LambdaLR(agent.optimizer, lambda n: 0.9**n)
        loss = fit(agent.net, agent.optimizer)
        agent.scheduler.step()
        return loss

    return {"agent": agent}, advance


@shape
def recurrent_net_copied():
    net, pool = nn.LSTM(2, 2), []

    def advance(step):
        net.weight_hh_l0.data += 0.1
        pool.append(copy.deepcopy(net))
        return pool[step // 2](torch.ones(3, 2))[0].sum().item()

    return {"net": net, "pool": pool}, advance


@shape
def layer_replaced_and_frozen():
    net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    net, optimizer = learner(net)

    def advance(step):
        if step == 2:
            net[1] = nn.Linear(2, 1)
            optimizer.add_param_group({"params": net[1].parameters()})
            net[0].bias.requires_grad_(False)
        return fit(net, optimizer)

    return {"net": net, "optimizer": optimizer}, advance


@shape
def lazy_layer():
    net, optimizer = learner(nn.LazyLinear(1))
    return {"net": net, "optimizer": optimizer}, lambda step: fit(net, optimizer)


@shape
def gradients_accumulate():
    net, optimizer = learner()

    def advance(step):
        net(torch.randn(2)).square().backward()
        if step % 3 == 2:
            optimizer.step(), optimizer.zero_grad()
        return net.bias.item()

    return {"net": net, "optimizer": optimizer}, advance


@shape
def learning_rate_is_a_tensor():
    net, rate = nn.Linear(2, 1), torch.tensor(1e-2)
    optimizer = torch.optim.Adam(net.parameters(), rate)
    return {"net": net, "optimizer": optimizer}, lambda step: rate.fill_(0.1 / (step + 1)) + fit(net, optimizer)


@shape
def state_dict_is_vars():
    class Agent(Box):
        def state_dict(self):
            return vars(self)

        def load_state_dict(self, state):
            vars(self).update(state)

    (net, optimizer), losses = learner(), []
    agent = Agent(net=net, optimizer=optimizer, losses=losses)

    def advance(step):
        agent.losses.append(fit(agent.net, agent.optimizer))
        return sum(losses) + net.bias.item() + optimizer.state[net.bias]["step"]

    return {"agent": agent, "optimizer": optimizer}, advance


@shape
def load_state_dict_clears_first():
    class Buffer(Box):
        def state_dict(self):
            return {"items": self.items, "rows": self.rows[: len(self.items)]}

        def load_state_dict(self, state):
            self.items.clear(), self.rows.fill(0)
            self.items.extend(state["items"])
            self.rows[: len(state["rows"])] = state["rows"]

    buffer = Buffer(items=[], rows=np.zeros(20))

    def advance(step):
        buffer.items.append(step)
        buffer.rows[step] = step
        return sum(buffer.items) + buffer.rows.sum()

    return {"buffer": buffer, "rows": buffer.rows}, advance


@shape
def nested_state_dicts_with_a_tensor_rate():
    class Agent(Box):
        def state_dict(self):
            return {"net": self.net.state_dict(), "optimizer": self.optimizer.state_dict()}

        def load_state_dict(self, state):
            self.net.load_state_dict(state["net"]), self.optimizer.load_state_dict(state["optimizer"])

    net, rate = nn.Linear(2, 1), torch.tensor(1e-2)
    agent = Agent(net=net, optimizer=torch.optim.Adam(net.parameters(), rate))
    return {"agent": agent}, lambda step: rate.mul_(0.9) + fit(net, agent.optimizer)


@shape
def wrapper_with_a_state_dict():
    class Counting(gym.Wrapper):
        count = 0

        def state_dict(self):
            return {"count": self.count}

        def load_state_dict(self, state):
            self.count = state["count"]

    env = Counting(gym.make("Pendulum-v1", max_episode_steps=5))
    env.reset(seed=0)

    def advance(step):
        obs, _, _, truncated, _ = env.step([1.0])
        env.count += truncated
        return (env.reset()[0] if truncated else obs).sum() + env.count

    return {"env": env}, advance


@shape
def module_with_more_than_weights():
    class Agent(nn.Module):
        def __init__(self):
            super().__init__()
            self.net, self.memory, self.extra = nn.Linear(2, 1), collections.deque(maxlen=3), 0
            self.register_buffer("seen", torch.zeros(1), persistent=False)
            self.optimizer = torch.optim.Adam(self.parameters())

        def get_extra_state(self):
            return self.extra

        def set_extra_state(self, state):
            self.extra = state

    agent = Agent()

    def advance(step):
        agent.memory.append(fit(agent.net, agent.optimizer))
        agent.seen = agent.seen + 1
        agent.extra += 1
        return sum(agent.memory) + agent.seen.item() + agent.extra

    return {"agent": agent}, advance


@shape
def scripted_module():
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    with pytest.warns():
        net, optimizer = learner(torch.jit.script(nn.Linear(2, 1)))
    return {"net": net, "optimizer": optimizer}, lambda step: fit(net, optimizer)


@shape
def views_across_libraries():
    state = Box(array=np.zeros((4, 4)), tensor=torch.zeros(4, 4), views=[])

    def advance(step):
        if step == 1:
            state.own = np.zeros(6)
            state.views += [state.array.T[::-1, 1], state.tensor[1:, 2], torch.from_numpy(state.array)[0]]
            state.views += [state.tensor.numpy()[0], state.own[2:], state.tensor.detach()]
        for view in state.views:
            view += step
        return state.array.sum() + state.tensor.sum().item() + getattr(state, "own", state.array).sum()

    return {"state": state}, advance


@shape
def memory_order():
    state = {}

    def advance(step):
        state.setdefault("array", np.zeros((2, 3, 4)).transpose(1, 0, 2).copy(order="K"))
        state.setdefault("fortran", np.zeros((2, 3), order="F"))
        state.setdefault("tensor", torch.zeros(2, 3, 4, 5).to(memory_format=torch.channels_last))
        return state["array"].strides[0] + state["fortran"].strides[0] + state["tensor"].stride(1)

    return {"state": state}, advance


@shape
def array_of_objects():
    first = Box(count=0)
    memory = np.array([first, None, None], object)

    def advance(step):
        first.count += 1
        memory[1 + step % 2] = Transition(np.full(2, step), step)
        return memory[0].count + memory[1].obs.sum()

    return {"memory": memory}, advance


@shape
def classes_that_pickle_cannot_find():
    Misnamed = collections.namedtuple("Other", "step")

    class Local(Box):
        def twice(self):
            return 2 * self.step

    class Mode(enum.IntEnum):
        ON = 1

    items = []

    def advance(step):
        items.append((Misnamed(step), Local(step=step), Mode.ON, Local))
        record, local, mode, cls = items[step // 2]
        return record.step + local.twice() + (mode is Mode.ON) + (cls is Local)

    return {"items": items}, advance


@shape
def class_counts_its_instances():
    class Episode:
        count, lengths = 0, []

        def __init__(self):
            Episode.count += 1
            self.lengths.append(self.count)

    state = Box(episode=Episode())

    def advance(step):
        state.episode = Episode()
        return Episode.count + sum(Episode.lengths)

    return {"state": state}, advance


@shape
def state_in_closures():
    def make_counter():
        count = 0

        def advance(by, seen=[]):  # noqa: B006
            nonlocal count
            count += by
            seen.append(by)
            return count + len(seen)

        return advance

    agent = Box(first=make_counter(), partial=functools.partial(make_counter(), 2))

    def advance(step):
        if step == 2:
            agent.later, agent.method = make_counter(), agent.__repr__
        return agent.first(step) + agent.partial() + (agent.later(1) if step >= 2 else 0)

    return {"agent": agent}, advance


@shape
def linked_both_ways():
    state = Box(head=Box(previous=None, value=0), chain=(), trie={})

    def advance(step):
        for _ in range(120):
            state.head.next = Box(previous=state.head, value=state.head.value + 1)
            state.head = state.head.next
            state.chain, state.trie = (state.chain, step), {Cell(step): state.trie, "seen": {Cell(0)}}
        return state.head.previous.next.value + state.chain[0][1] + len(state.trie[Cell(step)]["seen"])

    return {"state": state}, advance


@shape
def weak_parents():
    root = Box(children=[], visits=0)

    def advance(step):
        root.children.append(Box(parent=weakref.ref(root)))
        for child in root.children:
            child.parent().visits += 1
        return root.visits

    return {"root": root}, advance


@shape
def containers_of_many_kinds():
    state = Box(
        table=collections.defaultdict(lambda: np.zeros(2)),
        recent=collections.OrderedDict(),
        counts=collections.Counter(),
        settings=AttributeDict(total=0),
        heap=[],
        waiting=queue.Queue(),
        text=io.StringIO(),
    )

    def advance(step):
        state.table[step % 5, "left"][0] += 1
        state.recent[step % 3] = collections.defaultdict(functools.partial(collections.deque, maxlen=2))
        state.recent.move_to_end(step % 3, last=False)
        state.recent[0][1].extend([step] * 3)
        state.counts[step % 2] += 1
        state.settings.total += step
        state.made = getattr(state, "made", None) or AttributeDict(total=0)
        state.made.total += 1
        heapq.heappush(state.heap, (-step, Cell(step)))
        state.waiting.put(step), state.waiting.put(step), state.text.write("x")
        sums = sum(row.sum() for row in state.table.values()) + next(iter(state.recent)) + len(state.recent[0][1])
        totals = state.counts[0] + state.settings["total"] + state.made["total"] + state.heap[0][1].row
        return sums + totals + state.waiting.get() + state.text.tell()

    return {"state": state}, advance


@shape
def iterators_in_a_holder():
    if sys.version_info >= (3, 14):
        pytest.skip("itertools shows no state any more, so rla refuses these")
    order = list(range(50))
    state = Box(tasks=itertools.cycle("abc"), ids=itertools.count(), order=order, pairs=enumerate(order))
    state.batches = batches = iter(order)

    def advance(step):
        order[step + 1] += 7
        return ord(next(state.tasks)) + next(state.ids) + next(batches) + sum(next(state.pairs))

    return {"state": state}, advance


@shape
def data_frames():
    frame = pd.DataFrame({"total": [0.0, 0.0]})
    state = Box(frame=frame)

    def advance(step):
        frame.loc[step % 2, "total"] += step
        state.last = pd.concat([getattr(state, "last", frame), frame])
        return frame["total"].sum() + state.last["total"].sum()

    return {"state": state}, advance


@shape
def pickle_hooks_drop_a_lock_and_a_cache():
    class Memory(Box):
        def __getstate__(self):
            return {"net": self.net, "count": self.count}

        def __setstate__(self, state):
            vars(self).update(state, lock=threading.Lock(), cache={})

    net, optimizer = learner()
    memory = Memory(net=net, count=0, lock=threading.Lock(), cache={})

    def advance(step):
        with memory.lock:
            memory.count += 1
            return memory.cache.setdefault(step % 3, fit(memory.net, optimizer)) + memory.count + net.bias.item()

    return {"memory": memory, "optimizer": optimizer}, advance


@shape
def handles_in_what_training_made():
    state = {}

    def advance(step):
        worker = state.setdefault(
            "worker", Box(lock=threading.Lock(), log=logging.getLogger("a"), rng=random.Random(1))
        )
        with worker.lock:
            return worker.rng.random() + (worker.log is logging.getLogger("a"))

    return {"state": state}, advance


@shape
def file_is_read_line_by_line():
    Path("numbers.txt").write_text("\n".join(map(str, range(30))))
    file = open("numbers.txt")  # noqa: SIM115
    weakref.finalize(state := Box(file=file), file.close)
    return {"state": state}, lambda step: int(state.file.readline())


@shape
def generators_of_all_kinds():
    seeds, state = np.random.SeedSequence(3), {}

    def advance(step):
        state.setdefault("legacy", np.random.RandomState(step))
        state.setdefault("philox", np.random.Generator(np.random.Philox(step)))
        state.setdefault("torch", torch.Generator().manual_seed(step))
        draws = state["legacy"].normal() + state["philox"].spawn(1)[0].normal()
        return draws + torch.rand(1, generator=state["torch"]).item() + seeds.spawn(1)[0].generate_state(1)[0]

    return {"seeds": seeds, "state": state}, advance


@shape
def object_changes_its_class():
    class Exploring(Box):
        bonus = 1

    class Exploiting(Box):
        bonus = 2

    policy = Exploring()

    def advance(step):
        if step == 2:
            policy.__class__ = Exploiting
        return policy.bonus

    return {"policy": policy}, advance


@shape
def dropped_from_its_holder_but_still_used():
    counts = [0]
    holder = SimpleNamespace(counts=counts)

    def advance(step):
        holder.counts = None
        counts[0] += 1
        return counts[0]

    return {"holder": holder}, advance


@shape
def type_with_a_handler():
    class Device:
        memory = {}  # noqa: RUF012

        def __init__(self, partner):
            self.address = random.random()
            self.memory[self.address] = [0, partner]

    def load(device, state):
        Device.memory[device.address] = state

    rla.register_state(Device, lambda device: Device.memory[device.address], load)
    partner = Box(count=0)
    devices = [Device(partner)]

    def advance(step):
        devices.extend([Device(partner)] * (step == 1))
        for device in devices:
            Device.memory[device.address][0] += 1
            Device.memory[device.address][1].count += 1
        return partner.count + sum(Device.memory[device.address][0] for device in devices)

    return {"devices": devices, "partner": partner}, advance


@shape
def weights_are_views_of_a_vector():
    net, theta, twin = nn.Linear(2, 1), torch.zeros(3), nn.Linear(2, 1)
    nn.utils.vector_to_parameters(theta, net.parameters())

    def advance(step):
        nn.utils.vector_to_parameters(theta.add_(0.1) + torch.randn(3), net.parameters())
        if step == 1:
            twin.bias.data = theta[:1]
        return theta.sum().item() + net.bias.item() + twin.bias.item()

    return {"theta": theta, "net": net, "twin": twin}, advance


@shape
def weights_are_computed_from_their_last_value():
    state = {"weights": torch.zeros(2, requires_grad=True)}

    def advance(step):
        (gradient,) = torch.autograd.grad((state["weights"] - step).square().sum(), state["weights"])
        state["weights"] = state["weights"] - 0.1 * gradient
        return state["weights"].sum().item()

    return {"state": state}, advance


@shape
def keys_are_ids():
    net, optimizer = learner()
    averages, frozen = {id(weight): weight.detach().clone() for weight in net.parameters()}, set()

    def advance(step):
        fit(net, optimizer), frozen.update([id(net.bias)] * (step == 1))
        return averages[id(net.bias)].lerp_(net.bias.detach(), 0.1).item() + (id(net.bias) in frozen)

    return {"net": net, "optimizer": optimizer, "averages": averages, "frozen": frozen}, advance


@shape
def keys_in_a_cycle_hash_by_their_attributes():
    class Position(Box):
        def __hash__(self):
            return hash(self.board)

        def __eq__(self, other):
            return self.board == other.board

    tree = Box(leaf=Position(edges={}, board=0))

    def advance(step):
        parent, tree.leaf = tree.leaf, Position(edges={}, peers=set(), board=step + 1)
        parent.edges[tree.leaf], tree.leaf.edges[parent] = step, step
        tree.leaf.peers |= {parent, tree.leaf}
        return parent.edges.get(Position(board=step - 1), 0) + (parent in getattr(parent, "peers", ()))

    return {"tree": tree}, advance


@shape
def layer_is_parametrized_and_hooked():
    class Centering(Box):
        def __call__(self, module, inputs, output):
            self.mean = 0.9 * self.mean + 0.1 * output.mean().item()
            return output - self.mean

    net, optimizer = learner()
    net.register_forward_hook(Centering(mean=0))

    def advance(step):
        if step == 2:
            nn.utils.parametrizations.spectral_norm(net)
        return fit(net, optimizer)

    return {"net": net, "optimizer": optimizer}, advance


@shape
def optimizers_that_wrap_another():
    class Warmup(Box):
        def state_dict(self):
            return self.inner.state_dict()

        def load_state_dict(self, state):
            self.inner.load_state_dict(state)

    class Lookahead(torch.optim.Optimizer):
        def __init__(self, inner):
            self.param_groups, self.state, self.count = inner.param_groups, {}, 0

    net, inner = learner()
    warmup, lookahead = Warmup(inner=inner, count=0), Lookahead(inner)

    def advance(step):
        warmup.count, lookahead.count = warmup.count + 1, lookahead.count + 2
        return fit(net, inner) + warmup.count + lookahead.count

    return {"net": net, "warmup": warmup, "lookahead": lookahead}, advance


@shape
def compressed_and_tabular_files():
    text = "\n".join(map(str, range(30)))
    Path("numbers.gz").write_bytes(gzip.compress(text.encode()))
    state = Box(file=gzip.open("numbers.gz", "rt"), rows=csv.reader(text.splitlines()))  # noqa: SIM115
    weakref.finalize(state, state.file.close)
    return {"state": state}, lambda step: int(state.file.readline()) + int(next(state.rows)[0])


@shape
def subclasses_with_state_of_their_own():
    class Actor(threading.Thread):
        count = 0

    class Tagged(np.ndarray):
        count = 0

    class Reward(float):
        def __new__(cls, value, unit):
            return super().__new__(cls, value)

    state = Box(actor=Actor(), array=np.zeros(1).view(Tagged), total=Reward(0, ""), visits=weakref.WeakKeyDictionary())

    def advance(step):
        state.actor.count, state.array.count = state.actor.count + 1, state.array.count + 2
        state.total, state.visits[state] = Reward(state.total + 1, ""), state.visits.get(state, 0) + 1
        return state.actor.count + state.array.count + state.total + state.visits[state]

    return {"state": state}, advance


@shape
def array_is_resized_and_numpys_global_generator_is_kept():
    state = Box(rows=np.zeros(1), rng=None)

    def advance(step):
        state.rng = state.rng or np.random.mtrand._rand
        state.rows.resize(step + 2, refcheck=False)
        state.rows[-1] = state.rng.rand() - 2 * np.random.rand()
        return state.rows.sum()

    return {"state": state}, advance


@pytest.mark.parametrize("build", SHAPES, ids=lambda build: build.__name__)
def test_a_shape_resumes_exactly_and_without_a_warning(build, project, capsys):
    train(build, "straight")
    for stop_at in (5, 9):
        with pytest.raises(Stop):
            train(build, "stopped", stop_at)
    train(build, "stopped")
    assert values("stopped") == values("straight")
    assert [resume["step"] for resume in rla.runs("stopped")[-1].resumes] == [3, 7]
    assert capsys.readouterr().err == ""
