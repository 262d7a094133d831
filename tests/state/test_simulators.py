import copy
import pickle

import ale_py
import gymnasium as gym
import minigrid.wrappers
import mujoco
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.box2d import BipedalWalker, LunarLander

import rla
from rla.errors import CheckpointError
from rla.state.handlers import atari, box2d
from tests.state.playing import assert_resumes, exact, restore, saved, started, step, track
from tests.support import QUIET, warnings_in

pytestmark = pytest.mark.slow


def around_episodes(length):
    """At the start, within an episode, after its last step, after the reset, and episodes later."""
    return [0, 3, length, length + 1, 3 * length + 7]


def normalised(env):
    env = wrappers.ClipAction(wrappers.RecordEpisodeStatistics(env))
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(env))


def problems_of(tracker):
    return [str(problem) for problem in tracker.capture().problems]


# MuJoCo


@pytest.mark.parametrize(
    "name",
    [
        *("Ant", "HalfCheetah", "Hopper", "Humanoid", "HumanoidStandup", "InvertedDoublePendulum"),
        *("InvertedPendulum", "Pusher", "Reacher", "Swimmer", "Walker2d"),
    ],
)
def test_mujoco(name):
    def set_up(seed=1):
        return started(normalised(gym.make(f"{name}-v5", max_episode_steps=12)), seed, steps=2)

    assert_resumes(set_up, around_episodes(10), later_set_up=lambda: set_up(seed=2))


class Randomised(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.torso = env.unwrapped.data.body("torso")
        self.masses = env.unwrapped.model.body_mass

    def reset(self, **options):
        result = self.env.reset(**options)
        self.foot = self.unwrapped.data.xpos[-1]
        self.masses[1:] *= self.np_random.uniform(0.8, 1.2)
        self.unwrapped.model.opt.gravity[2] = self.np_random.uniform(-12, -8)
        self.unwrapped.model.opt.viscosity = self.np_random.uniform(0, 0.1)
        return result

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + self.torso.xpos[2] + self.foot[0], *rest


def test_a_randomised_mujoco_model_and_views_into_it():
    assert_resumes(lambda: started(Randomised(gym.make("Hopper-v5", max_episode_steps=10))), around_episodes(10))


BALLS = '<mujoco><worldbody><geom type="plane" size="9 9 1"/>{}</worldbody></mujoco>'
BALL = '<body pos="{} 0 0.11"><freejoint/><geom size="0.1"/></body>'


class Rebuilt:
    """Compiles a larger model every few steps."""

    def __init__(self):
        self.steps = 0
        self.build()

    def build(self):
        self.model = mujoco.MjModel.from_xml_string(BALLS.format("".join(map(BALL.format, range(self.steps + 1)))))
        self.data = mujoco.MjData(self.model)

    def step(self):
        self.steps += 1
        if self.steps % 4 == 0:
            self.build()
        assert self.data.model is self.model
        mujoco.mj_step(self.model, self.data, nstep=10)
        return self.data.qpos

    def close(self):
        pass


def test_a_mujoco_model_that_is_compiled_again():
    assert_resumes(Rebuilt, [2, 6, 7], Rebuilt.step)


def test_another_mujoco_model_is_refused():
    data = saved(track(data=gym.make("Hopper-v5").unwrapped.data))
    with pytest.raises(CheckpointError, match=r"data.qpos.*saved with \(6,\)"):
        restore(track(data=gym.make("Walker2d-v5").unwrapped.data), data)


# dm_control


def control_step(env):
    specification = env.action_spec()
    generator = env.random_state if hasattr(env, "random_state") else env.task.random
    result = env.step(generator.uniform(-1, 1, specification.shape))
    return result.reward, result.observation


@pytest.mark.parametrize(
    ("domain", "task"), [("walker", "walk"), ("reacher", "hard"), ("finger", "turn_hard"), ("point_mass", "hard")]
)
def test_dm_control(domain, task):
    from dm_control import suite

    def set_up(seed=1):
        env = suite.load(domain, task, task_kwargs={"random": seed, "time_limit": 0.2})
        env.reset()
        return env

    assert_resumes(set_up, [4, 10, 27], control_step, lambda: set_up(seed=2))


def test_a_composer_task_of_dm_control():
    from dm_control import manipulation

    def set_up(seed=1):
        env = manipulation.load("reach_site_features", seed=seed)
        env._time_limit = 0.2
        env.reset()
        return env

    assert_resumes(set_up, [2, 5, 8], control_step)

    env = set_up()
    tracker = track(env=env)
    control_step(env)
    (problem,) = restore(track(env=set_up(seed=2)), saved(tracker))
    assert "came out differently" in problem.what

    holder = {}
    tracker = track(holder=holder)
    holder["env"] = env
    (problem,) = restore(track(holder={}), saved(tracker))
    assert "that training made and left open" in problem.what
    env.close()
    assert restore(track(holder={}), saved(tracker)) == []


def test_dm_control_through_shimmy():
    import shimmy

    gym.register_envs(shimmy)

    def set_up():
        return started(wrappers.FlattenObservation(gym.make("dm_control/quadruped-walk-v0", max_episode_steps=8)))

    assert_resumes(set_up, [3, 8, 20])


# Atari


def cleanrl_atari(name):
    from stable_baselines3.common import atari_wrappers as sb3

    env = wrappers.RecordEpisodeStatistics(gym.make(name))
    env = sb3.EpisodicLifeEnv(sb3.MaxAndSkipEnv(sb3.NoopResetEnv(env, noop_max=30), skip=4))
    env = wrappers.ResizeObservation(sb3.ClipRewardEnv(sb3.FireResetEnv(env)), (84, 84))
    return wrappers.FrameStackObservation(wrappers.GrayscaleObservation(env), 4)


def test_atari_under_the_wrappers_of_cleanrl():
    played = assert_resumes(lambda: started(cleanrl_atari("BreakoutNoFrameskip-v4")), [0, 20, 90, 170])
    lives = [result[-1].get("lives") for result in played]
    assert 0 in lives[:170]


def test_atari_under_the_wrappers_of_gymnasium():
    def set_up():
        env = gym.make("ALE/Breakout-v5", frameskip=1, max_num_frames_per_episode=200)
        return started(wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env, terminal_on_life_loss=True), 4))

    assert_resumes(set_up, [5, 45, 70])


@pytest.mark.parametrize(
    ("game", "options"),
    [
        ("Pong", {"repeat_action_probability": 0.9, "frameskip": (2, 5)}),
        ("Breakout", {"continuous": True}),
        ("Qbert", {"obs_type": "ram"}),
    ],
)
def test_atari_with_sticky_actions(game, options):
    def set_up(seed=1):
        return started(gym.make(f"ALE/{game}-v5", max_episode_steps=20, **options), seed)

    assert_resumes(set_up, [1, 15, 20, 21, 35], later_set_up=lambda: set_up(seed=2))


def test_the_sticky_action_and_the_screen_come_back_at_every_step():
    env, other = (started(gym.make("ALE/Breakout-v5", repeat_action_probability=0.8), seed) for seed in (1, 2))
    tracker, other_tracker = track(env=env), track(env=other)
    step(env)
    for _ in range(20):
        assert restore(other_tracker, saved(tracker)) == []
        assert np.array_equal(other.unwrapped.ale.getScreenRGB(), env.unwrapped.ale.getScreenRGB())
        assert exact(step(other)) == exact(step(env))


def test_atari_that_was_played_before_it_was_tracked():
    def set_up(seed=1):
        env = started(gym.make("ALE/Breakout-v5"), seed, steps=9)
        atari._logs.pop(id(env.unwrapped.ale), None)  # as in a process that has tracked none before
        return env

    assert_resumes(set_up, [0, 1, 10])
    assert_resumes(set_up, [6], later_set_up=lambda: set_up(seed=2))

    (problem,) = restore(track(env=set_up(seed=2)), saved(track(env=set_up())))
    assert "sticky action is unknown" in str(problem)


def test_the_log_of_an_endless_atari_episode_is_bounded(monkeypatch):
    monkeypatch.setattr(atari, "MAX_CALLS", 40)
    assert_resumes(lambda: started(gym.make("ALE/Breakout-v5")), [8, 16, 24, 33])
    env = started(gym.make("ALE/Breakout-v5"))
    tracker = track(env=env)
    sizes = []
    for _ in range(4):
        for _ in range(30):
            env.step(0)
        sizes.append(len(saved(tracker)))
    assert max(sizes) - min(sizes) < 400


def test_an_emulator_that_the_script_drives_itself():
    class Planner:
        def __init__(self):
            self.ale = ale_py.ALEInterface()
            self.ale.setInt("random_seed", 1)
            self.ale.loadROM(ale_py.roms.get_rom_path("breakout"))
            self.random = np.random.default_rng(0)

        def step(self):
            here = self.ale.cloneState()
            self.ale.act(3)
            self.ale.restoreState(here)
            self.ale.setRAM(57, int(self.random.integers(1, 6)))
            self.ale.act(int(self.random.integers(5)))
            return self.ale.getRAM()

        def close(self):
            pass

    assert_resumes(Planner, [9, 20], Planner.step)


def test_another_atari_game_is_refused():
    data = saved(track(ale=gym.make("ALE/Pong-v5").unwrapped.ale))
    with pytest.raises(CheckpointError, match="plays breakout, but was saved playing pong"):
        restore(track(ale=gym.make("ALE/Breakout-v5").unwrapped.ale), data)


# Box2D


@pytest.mark.parametrize(
    ("name", "options", "length"),
    [
        ("LunarLander-v3", {"enable_wind": True}, 70),
        ("LunarLanderContinuous-v3", {}, 70),
        ("BipedalWalker-v3", {}, 40),
        ("BipedalWalkerHardcore-v3", {}, 40),
        ("CarRacing-v3", {"domain_randomize": True}, 4),
    ],
)
def test_box2d(name, options, length):
    def set_up(seed=1):
        return started(gym.make(name, max_episode_steps=length, **options), seed)

    assert_resumes(set_up, around_episodes(length), later_set_up=lambda: set_up(seed=2))


class Walker(BipedalWalker):
    """Recorded only once it is tracked, whatever this process has tracked before."""


def test_box2d_that_was_played_before_it_was_tracked():
    def set_up(seed=1):
        return started(wrappers.TimeLimit(Walker(), 30), seed, steps=10)

    assert_resumes(set_up, [0, 5, 25])
    (problem,) = restore(track(env=set_up(seed=2)), saved(track(env=set_up())))
    assert "Track it before its first reset" in str(problem)


def test_box2d_that_was_never_reset():
    env = gym.make("LunarLander-v3")
    assert restore(track(env=env), saved(track(env=gym.make("LunarLander-v3")))) == []
    assert exact(env.reset(seed=1)) == exact(gym.make("LunarLander-v3").reset(seed=1))


class Curriculum(gym.Wrapper):
    def reset(self, **options):
        self.unwrapped.wind_power += 1
        return self.env.reset(**options)


def test_box2d_under_wrappers_that_share_its_generator_and_change_its_settings():
    def set_up():
        env = Curriculum(gym.make("LunarLander-v3", enable_wind=True, max_episode_steps=20))
        return started(wrappers.StickyAction(env, 0.5))

    assert_resumes(set_up, around_episodes(20))


def test_box2d_with_another_kind_of_generator():
    def set_up():
        env = started(gym.make("LunarLander-v3", max_episode_steps=10))
        env.np_random = np.random.Generator(np.random.Philox(3))
        env.reset()
        return env

    assert_resumes(set_up, [4, 15])


def test_box2d_that_is_rendered():
    def set_up():
        return started(gym.make("LunarLander-v3", render_mode="rgb_array", max_episode_steps=12))

    assert_resumes(set_up, [10, 22], lambda env: (step(env), env.render()))


class Laden(LunarLander):
    def __init__(self):
        super().__init__()
        self.heights = []

    def reset(self, **options):
        result = super().reset(**options)
        self.cargo = self.world.CreateDynamicBody(position=(5, 9))
        return result

    def step(self, action):
        self.lander.ApplyForceToCenter((len(self.heights), 0), True)
        self.heights.append(self.lander.position.y)
        return super().step(action)


def test_a_subclass_of_a_box2d_environment():
    assert_resumes(lambda: started(wrappers.TimeLimit(Laden(), 10)), around_episodes(10))


class Pushed(gym.Wrapper):
    def step(self, action):
        self.unwrapped.lander.ApplyForceToCenter((50, 0), True)
        return self.env.step(action)


def test_a_box2d_replay_that_differs_is_reported_by_the_first_checkpoint_and_by_the_resume():
    env = Pushed(gym.make("LunarLander-v3"))
    tracker = track(env=env)
    started(env, steps=5)
    snapshot = tracker.capture()
    for problems in (snapshot.problems, restore(track(env=Pushed(gym.make("LunarLander-v3"))), snapshot.to_bytes())):
        (problem,) = problems
        assert problem.path.startswith("env")
        assert "came out differently" in problem.what


def test_an_endless_box2d_episode_is_reported(monkeypatch):
    monkeypatch.setattr(box2d, "MAX_CALLS", 10)
    env = gym.make("LunarLander-v3")
    tracker = track(env=env)
    started(env, steps=11)
    (problem,) = problems_of(tracker)
    assert "too long for a resume" in problem
    env.reset()
    assert problems_of(tracker) == []


# The rest


@pytest.mark.parametrize(
    "name",
    ["MiniGrid-DoorKey-6x6-v0", "MiniGrid-Dynamic-Obstacles-6x6-v0", "MiniGrid-Fetch-5x5-N2-v0", "BabyAI-GoTo-v0"],
)
def test_minigrid(name):
    def set_up(seed=1):
        return started(minigrid.wrappers.PositionBonus(gym.make(name, max_episode_steps=15)), seed)

    assert_resumes(set_up, around_episodes(15), later_set_up=lambda: set_up(seed=2))


@pytest.mark.parametrize("name", ["Hopper-v5", "ALE/Pong-v5", "LunarLander-v3"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_of_a_tracked_environment_is_its_own(name, duplicate):
    def step_beside_a_copy(env):
        if not vars(env).get("was_copied"):
            env.was_copied = True
            started(duplicate(env), seed=5, steps=3)
        return step(env)

    assert_resumes(lambda: started(gym.make(name)), [4], step_beside_a_copy)


@pytest.mark.parametrize("is_closed", [False, True])
@pytest.mark.parametrize(
    "name", ["Hopper-v5", "ALE/Pong-v5", "BipedalWalker-v3", "shimmy:dm_control/cartpole-swingup-v0"]
)
def test_an_environment_that_the_loop_makes_like_a_tracked_one(name, is_closed):
    holder, other = {"train": gym.make(name)}, {"train": gym.make(name)}
    tracker = track(holder=holder)
    holder["env"] = started(gym.make(name), steps=5)
    if is_closed:
        holder["env"].close()
    assert restore(track(holder=other), saved(tracker)) == []
    assert other["env"].spec.id == holder["env"].spec.id
    if not is_closed:
        assert [exact(step(other["env"])) for _ in range(5)] == [exact(step(holder["env"])) for _ in range(5)]


def test_emulators_that_the_loop_drops_are_let_go():
    track(ale=ale_py.ALEInterface())
    counts = []
    for _ in range(3):
        ale_py.ALEInterface().loadROM(ale_py.roms.get_rom_path("breakout"))
        counts.append(len(atari._newcomers))
    assert counts[-1] <= counts[0]


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Taxi-v4", "CliffWalking-v1", "Blackjack-v1", "CartPole-v1"])
def test_small_environments_that_are_rendered(name):
    def set_up(seed=1):
        return started(gym.make(name, render_mode="rgb_array", max_episode_steps=4), seed)

    assert_resumes(set_up, [2, 4], lambda env: (step(env), env.render()), lambda: set_up(seed=2))


def play_with_a_late_reset(task, tracks_variables, stop=None):
    with rla.start(task, resume="auto", config=QUIET) as run:
        env = gym.make("CartPole-v1")
        run.track(env=env)
        env.reset(seed=1)
        if tracks_variables:
            run.track_variables("env")
        for index in run.steps(6, checkpoint_every=2):
            run.log({"position": env.step(index % 2)[0][0]})
            if index == stop:
                raise KeyboardInterrupt


@pytest.mark.parametrize("tracks_variables", [False, True])
def test_a_reset_between_track_and_the_loop_is_undone_or_named(tracks_variables, capsys):
    play_with_a_late_reset("straight", tracks_variables)
    with pytest.raises(KeyboardInterrupt):
        play_with_a_late_reset("stopped", tracks_variables, stop=4)
    assert warnings_in(capsys.readouterr().err) == []
    play_with_a_late_reset("stopped", tracks_variables)
    (straight,), (stopped,) = rla.runs("runs", "straight"), rla.runs("runs", "stopped")
    is_exact = list(stopped.metrics()["position"]) == list(straight.metrics()["position"])
    is_named = ["'env' was reset" in problem for problem in stopped.resumes[0]["problems"]]
    assert (is_exact, is_named) == ((True, []) if tracks_variables else (False, [True]))


def envpool_cartpoles():
    import envpool

    return envpool.make_gymnasium("CartPole-v1", num_envs=2, num_threads=1)


def box2d_world():
    import Box2D

    return Box2D.b2World()


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (envpool_cartpoles, "an EnvPool"),
        (lambda: ale_py.vector_env.AtariVectorEnv("pong", 2, num_threads=1), "ALE's own vector environment"),
        (box2d_world, "a Box2D world"),
    ],
)
def test_a_simulator_that_exposes_no_state_is_named(make, kind):
    snapshot = track(setup={"envs": make()}).capture()
    (problem,) = snapshot.problems
    assert "envs" in problem.path
    assert kind in problem.what

    fresh = {"envs": (envs := make())}
    assert [kind in problem.what for problem in restore(track(setup=fresh), snapshot.to_bytes())] == [True]
    assert fresh["envs"] is envs
