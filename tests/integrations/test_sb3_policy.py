"""`load_policy`: each test trains in one process and loads in another."""

import shutil
from textwrap import dedent

import pytest

import rla
from tests.integrations.stopping import KILLED, PRELUDE, write
from tests.integrations.test_sb3 import SET_UP
from tests.integrations.test_sb3_state import MORE
from tests.support import REPOSITORY, warnings_in

SHARED = """
    import pickle, pytest
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecEnvWrapper, VecMonitor
    from rla.integrations.sb3 import load_policy

    def raw(name="Pendulum-v1", count=1, **options):
        return make_vec_env(name, count, seed=0, env_kwargs={"max_episode_steps": 10}, **options)

    class Halved(VecEnvWrapper):
        def reset(self):
            return self.venv.reset() / 2

        def step_wait(self):
            observations, *rest = self.venv.step_wait()
            return observations / 2, *rest

    class WithPicture(gymnasium.ObservationWrapper):
        def __init__(self, env):
            super().__init__(env)
            picture = gymnasium.spaces.Box(0, 255, (36, 36, 1), np.uint8)
            self.observation_space = gymnasium.spaces.Dict(state=env.observation_space, picture=picture)

        def observation(self, state):
            return {"state": state, "picture": np.full((36, 36, 1), 100 + 100 * state[0], np.uint8)}

    def play(policy, env):
        '''The observations and actions of the first environment, in one episode that is always the same.'''
        env.seed(7)
        observation, state, seen = env.reset(), None, []
        for _ in range(6):
            action, state = policy.predict(observation, state, deterministic=True)
            values = observation["state"] if isinstance(observation, dict) else observation
            seen += [*values[0].flat, *np.ravel(action[0])]
            observation = env.step(action)[0]
        return np.array(seen)
"""
#: `Scores` evaluates within a rollout, as EvalCallback does. Its best is neither the first nor the last.
TRAINING = """
    from stable_baselines3.common.vec_env import sync_envs_normalization, unwrap_vec_normalize
    played = {}

    def note(label, model):
        env = model._wrap_env(wrap(1))
        sync_envs_normalization(model.env, env)
        layer = env
        while layer := unwrap_vec_normalize(layer):
            layer.training, layer = False, layer.venv
        played[label] = play(model, env)
        with open("played.pkl", "wb") as file:
            pickle.dump(played, file)

    class Scores(BaseCallback):
        def _on_rollout_start(self):
            if self.model.num_timesteps == 64:
                note(64, self.model)

        def _on_step(self):
            score = {8: np.nan, 20: -5, 44: np.float32(-1.1), 70: np.float32(-1.1), 90: -3}.get(self.num_timesteps)
            if score is not None:
                self.logger.record("eval/mean_reward", score)
            if self.num_timesteps == 44:
                note("best", self.model)
            return True

    def train(model, **options):
        model.learn(96, [RlaCallback("task", checkpoint_every=32, **options), Scores(), Reach()], log_interval=1)
        note("latest", model)
"""
LOADING = """
    (run,) = rla.runs("runs", "task")

    def assert_plays_as_trained(which, env, **options):
        policy, env = load_policy(run, env, which, **options)
        with open("played.pkl", "rb") as file:
            played = pickle.load(file)
        np.testing.assert_allclose(play(policy, env), played[which], atol=1e-5)
        others = [seen for label, seen in played.items() if label != which]
        assert not any(np.allclose(played[which], seen, atol=1e-4) for seen in others)
        return policy, env
"""
FAST = "learning_rate=0.02"
#: The model, the environment of training, and the one that is given to `load_policy`.
CASES = {
    "PPO with gSDE and classes of the script": (
        f"PPO(env=env, {FAST}, use_sde=True, **ppo | own)",
        "VecNormalize(raw(count=count), clip_obs=1.5)",
        "raw(count=3)",
    ),
    "TD3 without VecNormalize": (
        f"TD3(env=env, {FAST}, **off_policy)",
        "raw(count=count)",
        "'Pendulum-v1'",
    ),
    "SAC with VecNormalize above a stack": (
        f"SAC(env=env, {FAST}, use_sde=True, **off_policy)",
        "VecNormalize(VecFrameStack(raw(count=count), 2))",
        "VecFrameStack(raw(count=3), 2)",
    ),
    "A2C with a dict of observations and a picture": (
        "A2C('MultiInputPolicy', env, n_steps=8, seed=0, policy_kwargs={'activation_fn': torch.nn.ELU})",
        "VecNormalize(raw(count=count, wrapper_class=WithPicture), norm_obs_keys=['state'])",
        "WithPicture(gymnasium.make('Pendulum-v1'))",
    ),
    "DQN": (
        f"DQN(env=env, {FAST}, **off_policy)",
        "VecNormalize(raw('CartPole-v1', count))",
        "VecNormalize(raw('CartPole-v1', 3), norm_obs=False)",
    ),
    "RecurrentPPO with VecNormalize under a stack": (
        "recurrent(env)",
        "VecFrameStack(VecNormalize(raw(count=count)), 2)",
        "VecFrameStack(VecNormalize(raw(count=3)), 2)",
    ),
    "PPO with one VecNormalize for observations and one for rewards": (
        f"PPO(env=env, {FAST}, **ppo)",
        "VecNormalize(VecNormalize(raw(count=count), norm_reward=False), norm_obs=False)",
        "raw()",
    ),
}
OWN_CLASSES = """
    from stable_baselines3.common.torch_layers import FlattenExtractor

    class Sines(FlattenExtractor):
        def forward(self, observations):
            return observations.sin()

    own = {"policy_kwargs": {"net_arch": [8], "features_extractor_class": Sines, "activation_fn": torch.nn.SiLU}}
"""
NORMALIZED = """
    def wrap(count):
        return VecNormalize(raw(count=count))
"""
#: Writes checkpoints as the versions before `load_policy` did.
EARLIER_VERSION = """
    rla.integrations.sb3.keeping.PolicyKeeper.capture = lambda keeper: {}
"""


@pytest.fixture
def train(project, launch):
    def run(*parts, **options):
        write(project, SET_UP, MORE, SHARED, TRAINING, *parts)
        assert not warnings_in(launch("train.py", **options))

    return run


@pytest.fixture
def load(project, launch):
    """Runs the code in a new process, and returns its warnings. It must leave every run as it was."""

    def files():
        return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in project.root.rglob("*")}

    def run(*parts):
        before = files()
        project.write("load.py", PRELUDE + "".join(map(dedent, [SET_UP, MORE, SHARED, LOADING, *parts])))
        output = launch("load.py")
        assert files() == before
        return warnings_in(output)

    return run


@pytest.mark.parametrize("name", CASES)
def test_it_acts_as_the_model_did(train, load, name):
    model, wrapped, given = CASES[name]
    train(OWN_CLASSES, f"wrap = lambda count: {wrapped}\nenv = wrap(2)\ntrain({model})")
    assert not load(f"""
        for which in ("best", 64, "latest"):
            generator = torch.get_rng_state()
            policy, env = assert_plays_as_trained(which, {given})
            assert torch.equal(generator, torch.get_rng_state()) and not policy.training
            policy.predict(env.reset())
        # The environment that was returned can be given again, and is not normalised twice.
        assert_plays_as_trained("best", env)
    """)  # fmt: skip


@pytest.mark.parametrize("order", ["saving, evaluation", "evaluation, saving"])
def test_the_best_earns_its_logged_score_again_also_after_a_kill(train, load, project, order):
    script = f"""
        class SameEpisode(gymnasium.Wrapper):
            def reset(self, **options):
                return super().reset(seed=3)

        judged = VecNormalize(raw(wrapper_class=SameEpisode), training=False)
        evaluation = EvalCallback(judged, n_eval_episodes=1, eval_freq=8, verbose=0)
        saving = RlaCallback("task", checkpoint_every=64, keep=1)
        PPO(env=VecNormalize(raw(count=2)), learning_rate=0.1, **ppo).learn(320, [{order}, Reach()])
    """
    train(script, STOP="SIGKILL@300", status=KILLED)
    train(script)
    scores = project.only_run().metrics("eval/mean_reward").set_index("time-step")["eval/mean_reward"]
    assert scores.idxmax() < 256 and scores.is_unique
    assert not load(f"""
        policy, env = load_policy(run, "Pendulum-v1")
        env.seed(3)
        observation, total = env.reset(), 0
        for _ in range(10):
            observation, reward, _, _ = env.step(policy.predict(observation, deterministic=True)[0])
            total += reward[0]
        assert total == pytest.approx({scores.max()}, rel=1e-6)
    """)  # fmt: skip


def test_the_best_outlasts_a_later_call_of_learn_and_a_fork(train, load):
    train(NORMALIZED, """
        with rla.start("parent"):
            model = PPO(env=wrap(2), **ppo)
            for _ in range(2):
                model.learn(64, [RlaCallback(), Scores()], reset_num_timesteps=False)
        model = PPO(env=wrap(2), **ppo)
        model.learn(192, RlaCallback("task", fork=rla.runs("runs", "parent")[0]))
        note("latest", model)
    """)  # fmt: skip
    assert not load('assert_plays_as_trained("best", raw())')


def test_a_better_score_since_the_last_checkpoint_gets_a_warning(train, load):
    train(NORMALIZED, "train(PPO(env=wrap(2), **ppo | {'n_steps': 8}))", STOP="SIGKILL@60", status=KILLED)
    (warning,) = load("load_policy(run, raw())")
    assert "logged eval/mean_reward = -1.1" in warning and "with -5 at step 20" in warning


def test_an_environment_that_does_not_fit_is_refused_and_left_as_it_is(train, load):
    train("""
        wrap = lambda count: Halved(VecNormalize(VecFrameStack(raw(count=count), 2)))
        train(PPO(env=wrap(2), **ppo))
    """)  # fmt: skip
    missing, inner = load("""
        stacked = lambda **options: VecFrameStack(raw(**options), 2)
        wider = lambda env: gymnasium.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))
        misplaced = VecNormalize(Halved(stacked()))
        for env, cause in [
            (Halved(stacked()), "Halved is not where it was"),
            (misplaced, "Halved is not where it was"),
            (raw(), "shape .6,., and would get .3,."),
            (Halved(VecFrameStack(VecNormalize(raw()), 2)), "shape .6,., and would get .3,."),
            (Halved(VecNormalize(VecNormalize(stacked()))), "it has 2 VecNormalize, and training had 1"),
            (Halved(VecNormalize(stacked(wrapper_class=wider))), "Action spaces do not match"),
        ]:
            with pytest.raises(rla.errors.ConfigError, match=cause) as refusal:
                load_policy(run, env)
            assert "Halved(VecNormalize(VecFrameStack(env)))" in str(refusal.value)
        assert misplaced.training and not misplaced.obs_rms.mean.any()
        assert_plays_as_trained("best", VecMonitor(Halved(VecNormalize(stacked()))))
        load_policy(run, stacked())

        class Normalizing(gymnasium.wrappers.NormalizeObservation):
            def __init__(self, env):
                super().__init__(env)
                self.observation_space = env.observation_space

        load_policy(run, Halved(VecNormalize(stacked(wrapper_class=Normalizing))))
    """)  # fmt: skip
    assert "trained under Halved, which env lacks" in missing and "NormalizeObservation" in inner


def test_a_run_without_a_score_and_other_bad_input(train, load):
    train("""
        PPO(env=raw(), **ppo).learn(16, RlaCallback("task"))
        with rla.start("plain") as run:
            run.track(counts={})
            run.checkpoint()
    """)  # fmt: skip
    assert not load("""
        for call, message in [
            (lambda: load_policy(run, raw()), 'give learn an EvalCallback.*"latest", or one of the steps .16.'),
            (lambda: load_policy(run, VecNormalize(raw()), "latest"), "it has 1 VecNormalize, and training had 0"),
            (lambda: load_policy(run, raw(), 17), "The nearest steps are .16."),
            (lambda: load_policy(run, None, 16), "env must be a VecEnv"),
            (lambda: load_policy(run, raw(), 16, into={}), "into takes a model"),
            (lambda: load_policy(rla.runs("runs"), raw()), "takes one stored run"),
            (lambda: load_policy(rla.runs("runs", "plain")[0], raw()), "holds no model that RlaCallback saved"),
            (lambda: run.load_checkpoint("best"), "use rla.integrations.sb3.load_policy"),
        ]:
            with pytest.raises(rla.errors.RlaError, match=message):
                call()
    """)  # fmt: skip


def test_a_policy_that_the_script_changed_needs_into(train, load):
    build = "model = PPO(env=wrap(2), learning_rate=0.02, **ppo)\n"
    build += "model.policy.mlp_extractor.policy_net[1] = torch.nn.ELU()\n"
    train(NORMALIZED, build, "train(model)")
    assert not load(NORMALIZED, build, """
        with pytest.raises(rla.errors.CheckpointError, match="policy_net.1 is Tanh, but was ELU.*into=model"):
            load_policy(run, raw())
        assert assert_plays_as_trained("best", raw(), into=model)[0] is model.policy
    """)  # fmt: skip


@pytest.mark.parametrize("held", ["np.ones(10**6)", "os.environ['SERVICE_TOKEN']", "(step for step in ())"])
def test_a_class_that_names_something_large_secret_or_unpicklable_is_not_stored(train, load, project, held):
    secret = "k3Jq9vXw27LmZp0aTt58"
    train(NORMALIZED, OWN_CLASSES, f"""
        held = {held}
        Sines.peek = lambda self: held
        train(PPO(env=wrap(2), **ppo | own))
    """, SERVICE_TOKEN=secret)  # fmt: skip
    for path in project.only_run().checkpoint_dir.glob("*.pt"):
        assert path.stat().st_size < 10**6 and secret.encode() not in path.read_bytes()
    assert not load(OWN_CLASSES, """
        with pytest.raises(rla.errors.CheckpointError, match="cannot be built.*into=model"):
            load_policy(run, raw())
        assert_plays_as_trained("best", raw(), into=PPO(env=raw(), **ppo | own))
    """)  # fmt: skip


def test_the_scripts_own_scores_and_several_models(train, load):
    train(NORMALIZED, """
        with rla.start("task") as run:
            PPO(env=wrap(2), **ppo).learn(32, RlaCallback())
            model = PPO(env=wrap(2), **ppo)
            for label, score in [(1, 1), ("best", 3), ("latest", 2)]:
                model.learn(64, RlaCallback(), reset_num_timesteps=False)
                note(label, model)
                run.checkpoint(score)
    """)  # fmt: skip
    assert not load("""
        with pytest.raises(rla.errors.ConfigError, match="several models.*trained, trained_2"):
            load_policy(run, raw())
        with pytest.raises(rla.errors.ConfigError, match="Did you mean 'trained_2'"):
            load_policy(run, raw(), name="trained2")
        for which in ("best", "latest"):
            assert_plays_as_trained(which, raw(), name="trained_2")
    """)  # fmt: skip


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_scored_checkpoint_that_learn_replaced_after_its_update_is_not_the_best(train, load, is_recorded):
    train(NORMALIZED, f"""
        class Saves(BaseCallback):
            def _on_step(self):
                if self.num_timesteps == 32:
                    note("best", self.model)
                    if {is_recorded}:
                        self.logger.record("eval/mean_reward", 5)
                    saving.run.checkpoint(5)
                return True

        saving = RlaCallback("task", checkpoint_every=32)
        PPO(env=wrap(2), learning_rate=0.02, **ppo).learn(64, [saving, Saves()])
    """)  # fmt: skip
    refused = 'with pytest.raises(rla.errors.CheckpointError, match="saved that step again"): load_policy(run, raw())'
    assert not load('assert_plays_as_trained("best", raw())' if is_recorded else refused)


def test_the_replay_buffer_is_not_read(train, load, project):
    train(NORMALIZED, """
        model = TD3(env=wrap(2), **off_policy | {"buffer_size": 400_000, "policy_kwargs": {"net_arch": [600, 600]}})
        model.replay_buffer.observations[:] = np.random.default_rng(0).random(model.replay_buffer.observations.shape)
        model.replay_buffer.full = True
        train(model, keep=1)
    """)  # fmt: skip
    packs = list(project.root.rglob("*.pack"))
    for pack in packs:
        pack.write_bytes(bytes(pack.stat().st_size))
    with pytest.raises(rla.errors.CheckpointDamagedError):
        project.only_run().load_checkpoint()
    assert not load('assert_plays_as_trained("best", raw())')


def test_a_run_of_the_version_before(train, load):
    wrap = "wrap = lambda count: VecFrameStack(VecNormalize(raw(count=count)), 2)\n"
    train(EARLIER_VERSION, OWN_CLASSES, wrap, """
        layers = {"net_arch": [8], "activation_fn": torch.nn.ELU, "optimizer_class": torch.optim.SGD}
        train(PPO(env=wrap(2), learning_rate=0.02, use_sde=True, **ppo | {"policy_kwargs": layers}))
        PPO(env=raw(), **ppo | own).learn(16, RlaCallback("own classes"))
        PPO(env=VecNormalize(VecNormalize(raw()), norm_obs=False), **ppo).learn(16, RlaCallback("twice"))
    """)  # fmt: skip
    assert not load(OWN_CLASSES, wrap, """
        for which in (64, "latest"):
            assert_plays_as_trained(which, wrap(3))
        with pytest.raises(rla.errors.CheckpointNotFoundError, match="earlier version.*steps .32, 64, 96."):
            load_policy(run, wrap(1))
        with pytest.raises(rla.errors.ConfigError, match=r"VecFrameStack.VecNormalize.env"):
            load_policy(run, VecFrameStack(raw(), 2), "latest")
        with pytest.raises(rla.errors.CheckpointError, match="under 2 VecNormalize"):
            load_policy(rla.runs("runs", "twice")[0], raw(), "latest")
        (run,) = rla.runs("runs", "own classes")
        with pytest.raises(rla.errors.CheckpointError, match="only the name of Sines.*into=model"):
            load_policy(run, raw(), "latest")
        policy, _ = load_policy(run, raw(), "latest", into=PPO(env=raw(), **ppo | own))
        saved = run.load_checkpoint()[1]["trained"]["parameters"]["policy"]
        assert torch.equal(policy.action_net.weight, saved["action_net.weight"])
    """)  # fmt: skip


def test_runs_of_format_1(project, launch):
    shutil.copytree(REPOSITORY / "tests/format_1/sb3_root", project.root)
    write(project, SET_UP, MORE, SHARED, """
        for algorithm, options in [(PPO, {"use_sde": True}), (SAC, {"buffer_size": 10})]:
            (run,) = rla.runs("runs", algorithm.__name__)
            saved = run.load_checkpoint()[1]["trained"]
            env = pickle.loads(saved["vec_normalize"])
            env.set_venv(raw())
            env.training = False
            model = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [4]}, **options)
            model.set_parameters(saved["parameters"])
            assert env.obs_rms.mean.any()
            np.testing.assert_array_equal(play(*load_policy(run, "Pendulum-v1", "latest")), play(model, env))
    """)  # fmt: skip
    assert not warnings_in(launch("train.py"))
