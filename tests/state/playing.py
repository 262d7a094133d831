"""Plays an environment straight through, and again with resumes into fresh ones."""

import copy

import numpy as np

from rla.state.snapshot import Snapshot
from rla.state.tracker import Tracker


def track(**objects):
    tracker = Tracker()
    tracker.add(objects)
    return tracker


def saved(tracker):
    snapshot = tracker.capture()
    assert not snapshot.problems
    return snapshot.to_bytes()


def restore(tracker, data):
    return tracker.restore(Snapshot.from_bytes(data), "checkpoint-9")


def started(env, seed=1, steps=0):
    env.action_space.seed(seed)
    env.reset(seed=seed)
    for _ in range(steps):
        env.step(env.action_space.sample())
    return env


def step(env):
    """The step after the last of an episode resets, so that a checkpoint can fall between the two."""
    if vars(env).get("is_over"):
        env.is_over = False
        return env.reset()
    result = env.step(env.action_space.sample())
    env.is_over = result[2] or result[3]
    return result


def vector_step(envs):
    return envs.step(envs.action_space.sample())


def exact(value):
    """Comparable bit for bit, without wall-clock times."""
    if isinstance(value, dict):
        return {key: exact(item) for key, item in value.items() if key != "t"}
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object):
        return [exact(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return str(value.dtype), value.shape, value.tobytes()
    return copy.deepcopy(value)


def assert_resumes(set_up, stops, step=step, later_set_up=None):
    """An untracked environment is the reference. `stops` are the steps before which another one takes over."""
    total = stops[-1] + max(stops[-1] // 3, 5)
    env = set_up()
    expected = [exact(step(env)) for _ in range(total)]
    env.close()

    env = set_up()
    tracker = track(env=env)
    for index in range(total):
        if index in stops:
            data = saved(tracker)
            env.close()
            env = (later_set_up or set_up)()
            tracker = track(env=env)
            assert restore(tracker, data) == []
        is_same = exact(step(env)) == expected[index]
        assert is_same, f"step {index} differs"
    env.close()
    return expected
