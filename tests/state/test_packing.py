"""Long containers of small objects take a fast path. It gives what the ordinary one gives, down to who is who."""

import collections
import dataclasses
import enum
import pickle
import random
import signal
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import rla
from rla.checkpoints import pickles
from rla.state import packing
from rla.state.packing import writing
from rla.state.snapshot import Snapshot
from tests.state.playing import restore, saved, track
from tests.support import history

Step = collections.namedtuple("Step", "obs action next_obs")
COUNT = 300


@pytest.fixture(autouse=True)
def as_if_long(monkeypatch):
    monkeypatch.setattr(writing, "FEW_ITEMS", 0)


@dataclasses.dataclass
class Experience:
    obs: object
    action: object
    next_obs: object


@dataclasses.dataclass(frozen=True, slots=True)
class Compact:
    obs: object
    action: object
    next_obs: object


class Move(enum.IntEnum):
    LEFT = 0


def local_classes():
    class LocalStep(collections.namedtuple("LocalStep", "obs action next_obs")):
        pass

    @dataclasses.dataclass
    class LocalExperience:
        obs: object
        action: object
        next_obs: object

    return LocalStep, LocalExperience


class Memory:
    """Gives its own state."""

    def __init__(self):
        self.items = []

    def state_dict(self):
        return {"items": self.items}

    def load_state_dict(self, state):
        self.items = state["items"]
        self.last = self.items[-1]


class RefilledMemory(Memory):
    def load_state_dict(self, state):
        self.items.clear()
        self.items.extend(state["items"])


class Indexed:
    """Its pickle holds only the items, from which it counts them again."""

    def __init__(self, items):
        self.items, self.count = items, len(items)

    def __getstate__(self):
        return self.items

    __setstate__ = __init__


LOCAL = local_classes()
ITEMS = [
    lambda *fields: fields,
    lambda *fields: list(fields),
    lambda *fields: dict(zip(Step._fields, fields, strict=True)),
    lambda obs, action, next_obs: SimpleNamespace(obs=obs, more={"action": action, 3: [next_obs]}),
    Step,
    Experience,
    Compact,
    *LOCAL,
]
ATOMS = [0, 7, -(2**70), 0.5, -0.0, float("nan"), True, None, "text", b"\xff", 1j, (1, "a"), (), Move.LEFT]
ATOMS += [
    np.float32(0.1),
    np.float64(2),
    np.int64(3),
    np.uint8(4),
    np.bool_(True),
    np.str_("x"),
    np.timedelta64(1, "s"),
]
OBSERVATIONS = [
    lambda draws, world: draws.choice(ATOMS),
    lambda draws, world: np.full(3, draws.random(), np.float32),
    lambda draws, world: np.full((2, draws.randrange(3)), draws.randrange(9), draws.choice(["u1", ">i4", "c8", "?"])),
    lambda draws, world: np.array(draws.random()),
    lambda draws, world: np.arange(6.0).reshape(2, 3).T * draws.random(),
    lambda draws, world: np.frombuffer(draws.randbytes(4), np.uint8),
    lambda draws, world: world["batch"][draws.randrange(4)],
    lambda draws, world: world["batch"][draws.randrange(3) :][:2],
    lambda draws, world: world["batch"][:, 1],
    lambda draws, world: world["named"][draws.randrange(4)],
    lambda draws, world: torch.full((2,), draws.random()).unsqueeze(0),
    lambda draws, world: torch.tensor(draws.random(), dtype=draws.choice([torch.bfloat16, torch.int64])),
    lambda draws, world: torch.full((2,), draws.random()).numpy(),
    lambda draws, world: torch.from_numpy(world["batch"])[draws.randrange(4)],
    lambda draws, world: torch.ones(2, requires_grad=True),
    lambda draws, world: {"image": np.full(2, draws.random()), "goal": [draws.random()]},
    lambda draws, world: {draws.randrange(3)},
    lambda draws, world: world["box"],
]


def members(obj):
    if isinstance(obj, dict):
        return list(obj.items())
    if isinstance(obj, list | tuple | collections.deque):
        return list(enumerate(obj))
    if isinstance(obj, Compact):
        return [(name, getattr(obj, name)) for name in Step._fields]
    return [] if is_array(obj) or isinstance(obj, enum.Enum) else list(getattr(obj, "__dict__", {}).items())


def is_array(obj):
    return isinstance(obj, np.ndarray | torch.Tensor)


def is_constant(obj):
    is_flat = type(obj) is tuple and all(type(item) is not tuple and is_constant(item) for item in obj)
    return is_flat or isinstance(obj, int | float | complex | str | bytes | np.generic | None)


def reachable(root):
    found, seen = [root], {id(root)}
    for obj in found:
        for _, member in members(obj):
            if not is_constant(member) and id(member) not in seen:
                seen.add(id(member))
                found.append(member)
    return found


def describe(root):
    """Equal only for the same contents, layouts and sharing."""
    objects = reachable(root)
    numbers = {id(obj): number for number, obj in enumerate(objects)}

    def own(obj):
        if isinstance(obj, np.ndarray):
            return obj.dtype.newbyteorder("="), obj.shape, obj.tolist(), obj.flags.c_contiguous, obj.flags.writeable
        if isinstance(obj, torch.Tensor):
            return obj.dtype, obj.stride(), obj.tolist(), obj.requires_grad
        return sorted(obj) if isinstance(obj, set) else getattr(obj, "maxlen", None)

    def refer(obj):
        return (type(obj), repr(obj)) if is_constant(obj) else numbers[id(obj)]

    return [(type(obj), own(obj), [(key, refer(held)) for key, held in members(obj)]) for obj in objects]


def write_to_every_array(root):
    """Afterwards, their contents tell which of them share memory."""
    for number, obj in enumerate(filter(is_array, reachable(root))):
        if isinstance(obj, torch.Tensor) or obj.flags.writeable:
            with torch.no_grad():
                obj[...] = number % 100


def collect(draws, world, count):
    observe = draws.sample(OBSERVATIONS, draws.randint(1, 3))
    makers = draws.sample(ITEMS, draws.randint(1, 2))
    obs = None
    for number in range(count):
        if number % 5 == 0:
            world["batch"] = np.arange(8.0).reshape(4, 2) + number
        next_obs = draws.choice(OBSERVATIONS if draws.random() < 0.03 else observe)(draws, world)
        item = draws.choice(makers)(obs, draws.choice(ATOMS), next_obs)
        for buffer in draws.sample(world["buffers"], draws.randint(1, 2)):
            buffer.append(item)
        if number % 20 == 0:
            world["episodes"].append([])
        world["episodes"][-1].append(item)
        obs = next_obs


def add_aliases(draws, world, count):
    objects = reachable(world)
    holders = [obj for obj in objects if type(obj) in (list, Experience) and obj is not world["buffers"]]
    holders = [obj for obj in holders if obj is not world["episodes"]]
    for number in range(count):
        obj, holder = draws.choice(objects), draws.choice(holders)
        if is_array(obj) and obj.ndim and draws.random() < 0.5:
            obj = obj[draws.randrange(2) :]
        if draws.random() < 0.5:
            world[draws.choice(["early", "late"])][f"alias {number}"] = obj
        elif isinstance(holder, list):
            holder.append(obj)
        else:
            holder.action = obj


def set_up(seed):
    """The tracked world, and objects within it that the script has other names for."""
    draws = random.Random(seed)
    memory = Memory()
    memory.items.append(0)
    world = {
        "early": {},
        "named": np.zeros((4, 2)),
        "box": Experience(0, 0, 0),
        "buffers": [[], collections.deque(maxlen=40), memory.items],
        "memory": memory,
        "episodes": [[] for _ in range(draws.choice([0, 8]))],
        "late": {},
    }
    collect(draws, world, draws.choice([0, 60]))
    return world, draws.sample(reachable(world), 3)


def through_a_file(snapshot, folder, suffix=".pt"):
    """What a resume gets, and what a reader gets."""
    if suffix == ".pt":
        pickles.write_torch(snapshot, folder / "saved")
        return [pickles.read_torch(folder / "saved.pt", way) for way in (pickles.TO_RESTORE, pickle.Unpickler)]
    pickles.write_pickle(snapshot, folder / "saved")
    return [pickles.read_pickle(folder / "saved.pkl", way) for way in (pickles.TO_RESTORE, pickle.Unpickler)]


def unfolded(obj, depth=5):
    """Equal for the same contents, whatever they share."""
    if is_constant(obj) or is_array(obj):
        return type(obj), repr(obj.tolist() if is_array(obj) else obj)
    return type(obj), depth and [(key, unfolded(held, depth - 1)) for key, held in members(obj)]


def resume_at_random(seed, folder):
    world, _ = set_up(seed)
    tracker, draws = track(world=world), random.Random(-seed)
    collect(draws, world, 60)
    add_aliases(draws, world, draws.choice([0, 3, 12]))
    snapshot = tracker.capture()
    is_packed = snapshot.packs is not None
    write_to_every_array(world)  # the snapshot is a copy
    collect(draws, world, 3)
    loaded, read = through_a_file(snapshot, folder)
    world, known = set_up(seed)
    assert track(world=world).restore(loaded, "saved") == []
    before = describe([world, known])
    write_to_every_array([world, known])
    return is_packed, unfolded(read), before, describe([world, known])


@pytest.mark.parametrize("seed", range(30))
def test_random_buffers_with_random_aliases_resume_as_on_the_ordinary_path(seed, tmp_path, monkeypatch):
    was_packed, *expected = resume_at_random(seed, tmp_path)
    monkeypatch.setattr(packing, "MIN_ITEMS", 8)
    _, *found = resume_at_random(seed, tmp_path)
    assert not was_packed
    assert found == expected


def transitions(make, observe, count=COUNT):
    observations = [observe(number) for number in range(count + 1)]
    return [make(observations[number], np.int64(number), observations[number + 1]) for number in range(count)]


def array(number):
    return np.full(2, number, np.float32)


def tensor(number):
    return torch.full((1, 2), float(number))


def resumed(state):
    """All that it holds was made by training."""
    tracked, fresh = {}, {}
    tracker = track(state=tracked)
    tracked.update(state)
    snapshot = tracker.capture()
    assert snapshot.packs
    assert restore(track(state=fresh), snapshot.to_bytes()) == []
    return fresh


@pytest.mark.parametrize("suffix", [".pt", ".pkl"])
@pytest.mark.parametrize("observe", [array, tensor, np.float32, lambda number: np.frombuffer(bytes(array(number)))])
@pytest.mark.parametrize("make", ITEMS)
def test_the_usual_transitions_are_packed_and_come_back_as_they_were(make, observe, suffix, tmp_path):
    buffer, state = collections.deque(maxlen=COUNT), {}
    tracker = track(buffer=buffer, state=state)
    buffer.extend(transitions(make, observe))
    state["last"] = buffer[-1]
    snapshot = tracker.capture()
    assert len(snapshot.shells) < COUNT
    fresh = {"buffer": collections.deque([1], COUNT), "state": {}}
    assert track(**fresh).restore(through_a_file(snapshot, tmp_path, suffix)[0], "saved") == []
    assert describe(fresh) == describe({"buffer": buffer, "state": state})


def test_constants_that_transitions_share_stay_one_object():
    flat = [(number, 0.5) for number in range(COUNT)]
    state = resumed({"steps": transitions(Step, np.float32), "flat": flat, "mixed": [*flat, []]})
    assert state["steps"][0].next_obs is state["steps"][1].obs
    assert state["flat"][7] is state["mixed"][7]


def test_two_views_of_one_row_stay_tied_when_only_one_is_packed():
    batch = np.zeros((COUNT + 1, 2))
    steps = [Step(batch[number], 0, batch[number + 1]) for number in range(COUNT)]
    steps[-1] = steps[-1]._replace(action={"a set"})
    steps = resumed({"steps": steps})["steps"]
    assert np.shares_memory(steps[-2].next_obs, steps[-1].obs)


def test_a_read_only_array_stays_so_and_its_earlier_view_writeable():
    base = np.zeros(4)
    view, base.flags.writeable = base[1:], False
    state = resumed({"steps": transitions(Step, array), "base": base, "view": view})
    state["view"][0] = 1
    assert state["base"][1] == 1
    assert not state["base"].flags.writeable


def test_a_snapshot_restores_without_a_file():
    buffer, fresh = [], []
    tracker = track(buffer=buffer)
    buffer += transitions(Experience, array)
    assert track(buffer=fresh).restore(tracker.capture(), "memory") == []
    assert describe(fresh) == describe(buffer)
    assert fresh[0].obs is not buffer[0].obs


def test_a_reader_gets_what_lies_within_an_item_that_is_not_packed():
    buffer = []
    tracker = track(buffer=buffer)
    buffer += [*transitions(Step, array), {"lock": threading.Lock(), "steps": transitions(Step, array)}]
    assert len(pickle.loads(saved(tracker))["buffer"][-1]["steps"]) == COUNT


def test_a_setstate_and_an_iterator_see_the_items():
    steps = transitions(Step, array)
    state = resumed({"indexed": Indexed(steps), "next": iter(steps)})
    assert state["indexed"].count == COUNT
    assert next(state["next"]) is state["indexed"].items[0]


@pytest.mark.parametrize("make", ITEMS)
def test_a_load_state_dict_may_clear_its_list_before_it_reads_the_state(make):
    memory, fresh = RefilledMemory(), RefilledMemory()
    tracker = track(memory=memory)
    memory.items += transitions(make, array)
    assert restore(track(memory=fresh), saved(tracker)) == []
    assert describe(fresh) == describe(memory)


def test_a_deep_graph_may_hold_a_buffer():
    chain = transitions(Step, array)
    for _ in range(2000):
        chain = [chain]
    chain = resumed({"chain": chain})["chain"]
    for _ in range(2000):
        (chain,) = chain
    assert describe(chain) == describe(transitions(Step, array))


class Copying:
    def __init__(self, items):
        self.items = items

    def __getstate__(self):
        return {"items": list(self.items)}


def test_a_reader_of_a_deep_graph_gets_the_buffer_of_an_object_with_hooks():
    state = {"chain": None}
    with rla.start("deep", root="runs") as run:
        run.track(state=state)
        state["memory"] = Copying(transitions(Step, array))
        for _ in range(200):
            state["chain"] = [state["chain"]]
        run.checkpoint()
    assert unfolded(rla.runs("runs")[0].load_checkpoint()[1]["state"]["memory"].items) == unfolded(
        state["memory"].items
    )


def test_autocast_leaves_the_tensors_alone():
    buffer = [(tensor(number).half(), number) for number in range(COUNT)]
    with torch.autocast("cpu"):
        assert describe(resumed({"buffer": buffer})["buffer"]) == describe(buffer)


def test_weights_only_reads_a_history_whose_classes_are_allowed(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "FEW_ITEMS", COUNT)
    episodes = []
    tracker = track(episodes=episodes)
    episodes += [Step(np.float64(number), 0, {"length": number}) for number in range(COUNT)]
    snapshot, _ = through_a_file(tracker.capture(), tmp_path)
    with torch.serialization.safe_globals([Step, np._core.multiarray.scalar, np.dtype, np.dtypes.Float64DType]):
        assert torch.load(tmp_path / "saved.pt", weights_only=True)["episodes"] == episodes
    fresh = []
    assert track(episodes=fresh).restore(snapshot, "saved") == [] and describe(fresh) == describe(episodes)


def test_weights_only_reads_what_it_would_without_packing(tmp_path):
    """A module's buffer is not in its state dict, so it may hold anything."""
    net, pairs = torch.nn.Linear(1, 1), []
    net.memory = []
    tracker = track(net=net, pairs=pairs)
    net.memory += transitions(Step, array)
    for _ in range(2):
        snapshot, _ = through_a_file(tracker.capture(), tmp_path)
        assert isinstance(snapshot, Snapshot)
        assert unfolded(torch.load(tmp_path / "saved.pt", weights_only=True)["pairs"]) == unfolded(pairs)
        pairs += [{"obs": tensor(number), "reward": 0.5} for number in range(COUNT)]


def test_map_location_moves_the_tensors_and_leaves_the_arrays():
    buffer = []
    with rla.start("moved", root="runs") as run:
        run.track(buffer=buffer)
        buffer += [Step(tensor(number), 0, np.full(1000, number)) for number in range(COUNT)]
        run.checkpoint()
    last = rla.runs("runs")[0].load_checkpoint(map_location="meta")[1]["buffer"][-1]
    assert last.obs.is_meta
    assert last.next_obs.tolist() == [COUNT - 1] * 1000


def test_a_secret_that_the_transitions_share_is_not_stored(monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "hunter2-hunter2")
    info = {"api_key": "hunter2-hunter2"}
    buffer, fresh = [], []
    tracker = track(buffer=buffer)
    buffer += [Step(array(number), info, "text") for number in range(COUNT)]
    buffer += transitions(Step, array)
    data = saved(tracker)
    assert b"hunter2" not in data
    assert restore(track(buffer=fresh), data) == []
    assert describe(fresh) == describe(buffer)


TRAIN = """
import collections, dataclasses, os, random, signal, sys
import numpy as np
import rla

Step = collections.namedtuple("Step", "obs action next_obs")

@dataclasses.dataclass
class Outcome:
    reward: float

def main(root, kill_at):
    Local = collections.namedtuple("Local", "step outcome")
    run = rla.start("buffer", root=root, resume="auto")
    random.seed(0), np.random.seed(0)
    buffer, state = collections.deque(maxlen=500), {"obs": np.zeros(2)}
    run.track(buffer=buffer, state=state)
    for step in run.steps(12):
        for _ in range(100):
            state["obs"] += 1  # which the last transition sees
            next_obs = np.random.normal(size=2)
            buffer.append(Local(Step(state["obs"], np.random.randint(3), next_obs), Outcome(random.random())))
            state["obs"] = next_obs
        run.log({"sum": sum(item.step.next_obs.sum() + item.outcome.reward for item in buffer)})
        if step % 4 == 3:
            run.checkpoint(wait=True)
        if step == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
    run.finish()

main(sys.argv[1], int(sys.argv[2]))
"""
READ = """
import collections, pickle, sys
sys.modules["rla"] = None
Step, Outcome = collections.namedtuple("Step", "obs action next_obs"), type("Outcome", (), {})
buffer = pickle.load(open(sys.argv[1], "rb"))["buffer"]
assert buffer.maxlen == len(buffer) == 500
assert buffer[0][0].next_obs is buffer[1][0].obs
"""


def test_a_killed_run_ends_as_a_whole_one_and_is_read_without_rla_or_its_classes(project):
    project.write("train.py", TRAIN)
    project.run("whole", -1)
    project.run("killed", 9, status=-signal.SIGKILL)
    project.run("killed", -1)
    (whole,), (killed,) = rla.runs(project.folder / "whole"), rla.runs(project.folder / "killed")
    assert history(killed).equals(history(whole))
    project.run(killed.checkpoint_dir / "checkpoint-11.pkl", program=project.write("read.py", READ))
    step, outcome = killed.load_checkpoint()[1]["buffer"][-1]
    assert step.args[2].shape == (2,)
    assert 0 < outcome.reward < 1
