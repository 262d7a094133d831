import os
import random
import signal
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as vector_wrappers

import rla
from rla.errors import CheckpointError
from rla.state import registry
from tests.state.playing import assert_resumes, exact, restore, saved, started, track, vector_step
from tests.support import history, warnings_in

pytestmark = pytest.mark.slow

SIMULATORS = ["Ant-v5", "ale_py:ALE/Pong-v5", "BipedalWalker-v3"]


def makers(name, wrapper=lambda env: env):
    """Episodes of 4 and 6 steps."""
    return [lambda steps=steps: wrapper(gym.make(name, max_episode_steps=steps)) for steps in (4, 6)]


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("name", SIMULATORS)
def test_simulators_in_gymnasiums_vectors(kind, name):
    assert_resumes(lambda: started(vector_wrappers.NormalizeReward(kind(makers(name)))), [4, 13], vector_step)


def step_and_reset(envs):
    """As the script must when nothing resets by itself."""
    ended = vars(envs).get("ended", np.zeros(2, bool))
    if ended.any():
        envs.ended = np.zeros(2, bool)
        return envs.reset(options={"reset_mask": ended})
    result = vector_step(envs)
    envs.ended = result[2] | result[3]
    return result


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("kind", "options"), [(SyncVectorEnv, {}), (AsyncVectorEnv, {}), (AsyncVectorEnv, {"shared_memory": False})]
)
def test_every_autoreset_mode(kind, options, mode):
    def set_up(seed=1):
        return started(kind(makers("CartPole-v1"), autoreset_mode=mode, **options), seed)

    step = step_and_reset if mode == AutoresetMode.DISABLED else vector_step
    assert_resumes(set_up, [0, 4, 5, 6, 7], step, lambda: set_up(seed=2))


def test_shared_observations_stay_shared():
    def as_dict(env):
        space = gym.spaces.Dict(state=env.observation_space)
        return gym.wrappers.TransformObservation(env, lambda state: {"state": state}, space)

    assert_resumes(lambda: started(AsyncVectorEnv(makers("CartPole-v1", as_dict), copy=False)), [2, 4], vector_step)


def test_a_step_that_is_under_way():
    def set_up():
        envs = started(AsyncVectorEnv(makers("CartPole-v1")))
        envs.step_async(envs.action_space.sample())
        return envs

    def step(envs):
        result = envs.step_wait()
        envs.step_async(envs.action_space.sample())
        return result

    with pytest.warns(UserWarning, match="Calling `close` while waiting"):
        assert_resumes(set_up, [0, 3, 4], step)


class Noisy(gym.RewardWrapper):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            random.seed(seed)
            np.random.seed(seed)
        return super().reset(seed=seed, options=options)

    def reward(self, reward):
        return reward + random.random() + np.random.normal()


def test_the_global_generators_of_a_worker():
    assert_resumes(lambda: started(AsyncVectorEnv(makers("CartPole-v1", Noisy))), [3], vector_step)


def test_workers_that_are_not_forked(monkeypatch):
    # Each worker would import the files of other tests, and so torch, for the handlers that those have registered.
    for key, handler in list(registry._handlers.items()):
        if str(getattr(handler.save, "__module__", "")).startswith("tests."):
            monkeypatch.delitem(registry._handlers, key)
    assert_resumes(lambda: started(AsyncVectorEnv(makers("CartPole-v1"), context="spawn")), [4], vector_step)


class Counting(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.numbers = (number for number in range(99))

    def step(self, action):
        next(self.numbers)
        return super().step(action)


def test_the_problems_of_workers_are_passed_up_once():
    envs = started(AsyncVectorEnv(makers("CartPole-v1", Counting)))
    tracker = track(envs=envs)
    vector_step(envs)
    (problem,) = tracker.capture().problems
    assert problem.path == "envs"
    assert "worker (0) in which 'env.numbers'" in problem.what
    assert vector_step(envs)[1].tolist() == [1, 1]
    envs.close()


class Tally:
    """Its count is where no walk finds it."""

    counts = threading.local()

    def add(self):
        self.counts.value = getattr(self.counts, "value", 0) + 1
        return self.counts.value


class Tallied(gym.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.tally = Tally()

    def reward(self, reward):
        return self.tally.add()


def test_a_handler_that_is_registered_after_the_workers_began(monkeypatch):
    def set_up():
        monkeypatch.setattr(registry, "_handlers", {k: v for k, v in registry._handlers.items() if k is not Tally})
        registry.handler_for.cache_clear()
        envs = started(AsyncVectorEnv(makers("CartPole-v1", Tallied)))
        rla.register_state(Tally, lambda tally: tally.counts.value, lambda tally, n: setattr(tally.counts, "value", n))
        return envs

    assert_resumes(set_up, [3], vector_step)


def test_a_changed_set_up_is_refused_and_the_workers_live_on():
    envs = started(AsyncVectorEnv(makers("CartPole-v1")))
    data = saved(track(envs=envs))
    envs.close()
    for functions, cause in [
        (makers("CartPole-v1") * 2, "envs"),
        (makers("CartPole-v1", gym.wrappers.RecordEpisodeStatistics), "in worker 0"),
    ]:
        envs = started(AsyncVectorEnv(functions))
        with pytest.raises(CheckpointError, match=cause):
            restore(track(envs=envs), data)
        assert vector_step(envs)[1].all()
        envs.close()


def test_a_vector_that_was_closed_before_the_checkpoint():
    envs, other = (started(AsyncVectorEnv(makers("CartPole-v1"))) for _ in range(2))
    tracker = track(envs=envs)
    envs.close(terminate=True)
    assert not any(process.is_alive() for process in envs.processes)
    assert restore(track(envs=other), saved(tracker)) == []
    assert vector_step(other)[1].all()
    other.close()


def test_a_vector_that_the_loop_makes_gets_new_workers():
    holder, other = {"train": gym.make("LunarLander-v3")}, {"train": gym.make("LunarLander-v3")}
    tracker = track(holder=holder)
    holder["envs"] = started(gym.make_vec("LunarLander-v3", 2, "async", max_episode_steps=4), steps=4)
    assert restore(track(holder=other), saved(tracker)) == []
    assert [exact(vector_step(other["envs"])) for _ in range(6)] == [
        exact(vector_step(holder["envs"])) for _ in range(6)
    ]
    holder["envs"].close()
    other["envs"].close()


def sb3_vector(kind, name, folder):
    from stable_baselines3.common import vec_env
    from stable_baselines3.common.monitor import Monitor

    functions = makers(name, lambda env: Monitor(env, str(folder / f"{os.getpid()}-{id(env)}")))
    envs = vec_env.DummyVecEnv(functions) if kind == "dummy" else vec_env.SubprocVecEnv(functions, "fork")
    envs = vec_env.VecNormalize(vec_env.VecFrameStack(envs, 2))
    envs.seed(1)
    envs.action_space.seed(1)
    envs.reset()
    return envs


def sb3_actions(envs):
    return np.array([envs.action_space.sample() for _ in range(envs.num_envs)])


@pytest.mark.parametrize("kind", ["dummy", "subprocesses"])
@pytest.mark.parametrize("name", SIMULATORS)
def test_simulators_in_the_vectors_of_stable_baselines(kind, name, tmp_path):
    def step(envs):
        return envs.step(sb3_actions(envs)), envs.unwrapped.reset_infos

    assert_resumes(lambda: sb3_vector(kind, name, tmp_path), [4, 9], step)


def test_a_step_of_stable_baselines_that_is_under_way(tmp_path):
    envs, other = (sb3_vector("subprocesses", "CartPole-v1", tmp_path) for _ in range(2))
    tracker = track(envs=envs)
    envs.step_async(sb3_actions(envs))
    assert restore(track(envs=other), saved(tracker)) == []
    assert exact(other.step_wait()) == exact(envs.step_wait())
    envs.close()
    other.close()


def test_a_vector_of_stable_baselines_that_the_loop_makes_is_named(tmp_path):
    holder = {}
    tracker = track(holder=holder)
    holder["envs"] = sb3_vector("subprocesses", "CartPole-v1", tmp_path)
    (problem,) = restore(track(holder={}), saved(tracker))
    assert "SubprocVecEnv that training made" in problem.what
    holder["envs"].close()


SCRIPT = """
    import zlib
    import gymnasium as gym

    task, stop, number = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    names = ["Hopper-v5", "ale_py:ALE/Breakout-v5", "BipedalWalker-v3"]
    with rla.start(task, resume="auto") as run:
        vectors = [gym.make_vec(name, 2, "async", max_episode_steps=7) for name in names]
        vectors += [gym.make_vec(name, 1, "sync", max_episode_steps=7) for name in names]
        for envs in vectors:
            envs.reset(seed=1)
            envs.action_space.seed(1)
        run.track(vectors=vectors)
        for step in run.steps(30, checkpoint_every=5):
            results = [envs.step(envs.action_space.sample()) for envs in vectors]
            run.log({f"hash{index}": zlib.crc32(result[0].tobytes()) for index, result in enumerate(results)})
            if step == stop:
                os.killpg(0, number)
"""


def test_a_script_that_is_killed_and_then_preempted_with_its_workers(project):
    project.script(SCRIPT)
    assert warnings_in(project.run("straight", -1, 0).stderr) == []
    for stop, number, status in [(12, signal.SIGKILL, -9), (22, signal.SIGTERM, 143)]:
        result = project.run("stopped", stop, int(number), status=status, start_new_session=True)
        assert warnings_in(result.stderr) == []
    (stopped,) = rla.runs(project.root, "stopped")
    assert stopped.checkpoints()[-1] == 22

    assert warnings_in(project.run("stopped", -1, 0).stderr) == []
    (straight,), (stopped,) = rla.runs(project.root, "straight"), rla.runs(project.root, "stopped")
    assert history(stopped).equals(history(straight))
