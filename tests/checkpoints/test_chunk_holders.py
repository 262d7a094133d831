"""Objects that hold a chunked array resume and load as they do when it is small."""

import collections
import functools
import types

import numpy as np
import pytest
import torch

import rla
from tests.checkpoints.chunking import MB, noise, packs_of, resumed

ARRAY = noise(MB)


class Plain:
    def __init__(self, obs):
        self.obs = obs


class WithHooks(Plain):
    def __getstate__(self):
        return {"rows": self.obs.reshape(4, -1)}

    def __setstate__(self, state):
        self.obs = state["rows"].reshape(-1)


class WithReduce(Plain):
    def __reduce__(self):
        return WithReduce, (self.obs,), {"size": self.obs.size}


class Batch(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value.view(np.uint8))


class Converting(collections.namedtuple("Converting", "obs")):
    def __new__(cls, obs):
        return super().__new__(cls, np.asarray(obs))


#: How to put an array into each, and how to get it out.
HOLDERS = {
    "hooks": (WithHooks, lambda held: held.obs),
    "a reduce": (WithReduce, lambda held: held.obs),
    "a dict's subclass": (lambda obs: Batch(obs=obs), lambda held: held["obs"]),
    "hooks in a dict's subclass": (lambda obs: Plain(Batch(obs=WithHooks(obs).obs)), lambda held: held.obs["obs"]),
    "a named tuple that converts": (Converting, lambda held: held.obs),
    "a set": (lambda obs: {Plain(obs)}, lambda held: next(iter(held)).obs),
    "a key": (lambda obs: {Plain(obs): 1}, lambda held: next(iter(held)).obs),
    "a partial": (lambda obs: functools.partial(print, WithHooks(obs)), lambda held: held.args[0].obs),
}


@pytest.mark.parametrize("is_met_before", [False, True])
@pytest.mark.parametrize("is_of_the_set_up", [False, True])
@pytest.mark.parametrize("name", HOLDERS)
def test_each_reader_gets_what_it_can_use(tmp_path, name, is_of_the_set_up, is_met_before):
    put, get = HOLDERS[name]

    def fill(state, obs):
        state.update({"first": obs} if is_met_before else {}, held=put(obs))

    saved, fresh, net = {}, {}, torch.nn.Linear(1, 1)
    if is_of_the_set_up:
        fill(saved, ARRAY.copy()), fill(fresh, ARRAY * 0)

    def train():
        return is_of_the_set_up or fill(saved, ARRAY.copy())

    with resumed(tmp_path, {"state": saved, "net": net}, {"state": fresh, "net": torch.nn.Linear(1, 1)}, train) as run:
        loaded = rla.runs(tmp_path)[0].load_checkpoint()[1]["state"]
        plain = torch.load(run.checkpoint_dir / "checkpoint-0.pt", weights_only=False)
    assert packs_of(run) and torch.equal(plain["net"]["weight"], net.weight)
    for found in (fresh, loaded):
        assert type(found["held"]) is type(saved["held"]) and np.array_equal(get(found["held"]), ARRAY)
    assert name != "hooks" or type(plain["state"]["held"]) is types.SimpleNamespace


class Scaling(collections.namedtuple("Scaling", "reward")):
    def __new__(cls, reward):
        return super().__new__(cls, 2 * reward)


@pytest.mark.parametrize("count", [1, 300])
def test_a_named_tuple_is_not_converted_twice(tmp_path, count):
    saved, fresh = [], []
    with resumed(
        tmp_path, {"buffer": saved}, {"buffer": fresh}, lambda: saved.extend(map(Scaling, range(count, 0, -1)))
    ):
        assert fresh == saved == rla.runs(tmp_path)[0].load_checkpoint()[1]["buffer"]


class HashedByContents(Plain):
    def __hash__(self):
        return int(self.obs[0])


def test_a_key_that_hashes_its_array_is_restored(tmp_path):
    saved, fresh = {}, {}
    with resumed(tmp_path, {"state": saved}, {"state": fresh}, lambda: saved.update({HashedByContents(ARRAY): 1})):
        (key,) = fresh
    assert np.array_equal(key.obs, ARRAY) and fresh[key] == 1


@pytest.mark.parametrize(
    "cut",
    [
        lambda base: (base[:-1], base[1:]),
        lambda base: (base[:, :2], base[:, 1:]),
        lambda base: (base[:, 0], base[:, 0].view(-1, 1), base[:, 1:]),
        lambda base: (base[:-1], base[-9:]),
    ],
)
def test_tensors_that_overlap_still_do_though_their_base_is_gone(tmp_path, cut):
    saved, fresh = [], []
    with resumed(tmp_path, {"parts": saved}, {"parts": fresh}, lambda: saved.extend(cut(torch.rand(MB // 2, 3)))):
        for parts in (saved, fresh):
            parts[0] += 1
    assert all(torch.equal(found, expected) for found, expected in zip(fresh, saved, strict=True))
