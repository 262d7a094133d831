"""What a resume of stable-baselines3 restores, and what it says where it cannot."""

import shutil

import pandas as pd
import pytest

import rla
from tests.checkpoints.chunking import pack_bytes
from tests.integrations.stopping import KILLED, WALL_CLOCK, assert_as_uninterrupted, write
from tests.integrations.test_sb3 import SET_UP
from tests.support import REPOSITORY, history, warnings_in

MORE = """
    from stable_baselines3 import A2C, TD3, HerReplayBuffer
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.envs import BitFlippingEnv
    from stable_baselines3.common.vec_env import VecFrameStack

    forked = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    off_policy = small | {"buffer_size": 100, "learning_starts": 24, "train_freq": 4}

    def atari(**options):
        import ale_py
        sticky = {"repeat_action_probability": 0.25}
        small_screen = {"screen_size": 12, "noop_max": 5}
        return VecFrameStack(
            make_atari_env("BreakoutNoFrameskip-v4", 2, 0, wrapper_kwargs=small_screen, env_kwargs=sticky, **options), 4
        )

    def recurrent(env):
        from sb3_contrib import RecurrentPPO
        layers = {"net_arch": [8], "lstm_hidden_size": 4}
        return RecurrentPPO(env=env, **ppo | {"policy": "MlpLstmPolicy", "policy_kwargs": layers})
"""
MODELS = {
    "RecurrentPPO": "recurrent(make())",
    "A2C on Hopper in subprocesses": "A2C('MlpPolicy', make('Hopper-v5', **forked), n_steps=8, seed=0)",
    "TD3 on Hopper with action noise": """TD3(
        env=make("Hopper-v5"), action_noise=Noise(np.zeros(3), np.ones(3)), **off_policy
    )""",
    "DQN on Atari": "DQN(env=atari(), target_update_interval=24, **off_policy)",
    "DQN with HER": """DQN(
        env=BitFlippingEnv(4), replay_buffer_class=HerReplayBuffer, **off_policy | {"policy": "MultiInputPolicy"}
    )""",
}


def kill_and_resume(project, launch, at=100, keys=("parameters", "replay_buffer")):
    outputs = [launch("train.py", ROOT="whole"), launch("train.py", STOP=f"SIGKILL@{at}", status=KILLED)]
    outputs.append(launch("train.py"))
    assert not warnings_in("".join(outputs))
    run = assert_as_uninterrupted(project, *keys)
    assert [resume["problems"] for resume in run.resumes] == [[]]
    return run


@pytest.mark.parametrize("name", MODELS)
def test_a_killed_training_ends_like_an_uninterrupted_one(project, launch, name):
    write(project, SET_UP, MORE, f"model = {MODELS[name]}", """
        class Note(BaseCallback):
            def _on_step(self):
                seen = self.locals["new_obs"]
                self.logger.record("seen", float(np.sum(seen["observation"] if isinstance(seen, dict) else seen)))
                self.logger.dump(self.num_timesteps)
                return True

        model.learn(160, [RlaCallback("task", root=ROOT, checkpoint_every=96), Note(), Reach()], log_interval=1)
    """)  # fmt: skip
    assert kill_and_resume(project, launch).resumes[0]["step"] == 96


def test_a_stack_of_frames_can_be_tracked_by_itself(project, launch):
    write(project, SET_UP, MORE, """
        env = VecFrameStack(make_vec_env("CartPole-v1", 2, seed=0), 3)
        env.reset()
        with rla.start("task", root=ROOT, resume="auto") as run:
            run.track(env=env)
            for step in run.steps(8, checkpoint_every=4):
                reach(step)
                run.log({"seen": env.step(np.array([0, 1]))[0].sum()})
    """)  # fmt: skip
    kill_and_resume(project, launch, at=5, keys=())


def test_the_users_own_callbacks_and_buffer_are_restored_in_place(project, launch):
    write(project, SET_UP, MORE, """
        from stable_baselines3.common.buffers import ReplayBuffer

        class Counting(ReplayBuffer):
            def __init__(self, *arguments, **options):
                super().__init__(*arguments, **options)
                self.tree = np.zeros(self.buffer_size)

            def sample(self, *arguments, **options):
                self.tree[-1] += 1
                self.rewards[0] = self.tree[-1]
                return super().sample(*arguments, **options)

        model = SAC(env=make("Pendulum-v1"), replay_buffer_class=Counting, **off_policy | {"buffer_size": 200})
        counts = {"steps": 0}

        class Shrink(RlaCallback):
            rollouts = 0

            def _on_rollout_end(self):
                super()._on_rollout_end()
                self.rollouts += 1
                self.model.tau = 1 / (1 + self.rollouts)

        class Helper(BaseCallback):
            def __init__(self):
                super().__init__()
                self.counts, self.predict = counts, model.predict

            def _on_training_start(self):
                self.began_at = self.model.num_timesteps
                self.optimizer = torch.optim.Adam(self.model.actor.parameters(), 0.01)

            def _on_step(self):
                self.counts["steps"] += 1
                self.optimizer.zero_grad()
                sum(weight.square().sum() for weight in model.actor.parameters()).backward()
                self.optimizer.step()
                action = self.predict(np.ones(3))[0][0]
                self.logger.record("sum", counts["steps"] + self.began_at + action)
                if self.num_timesteps == 96:
                    self.logger.record("picture", sb3.Image(np.zeros((3, 4, 5)), "CHW"), exclude=("stdout", "csv"))
                return True

        callbacks = [Shrink("task", root=ROOT, checkpoint_every=96), Helper(), Reach()]
        model.learn(160, callbacks, log_interval=1, progress_bar=True)
        assert len(callbacks) == 3
    """)  # fmt: skip
    run = kill_and_resume(project, launch)
    assert [path.name for path in run.results_dir.iterdir()] == ["120-picture.png"]


def test_phases_with_other_environments_settings_and_callbacks(project, launch):
    write(project, SET_UP, MORE, """
        class Above(BaseCallback):
            def __init__(self, level):
                super().__init__()
                self.level = level

            def _on_step(self):
                self.logger.record("level", self.level + self.n_calls)
                return True

        with rla.start("phases", root=ROOT, resume="auto"):
            model = DQN(env=make(), **off_policy)
            for phase in range(3):
                level = next(model.q_net.parameters()).sum().item()
                callbacks = [RlaCallback(checkpoint_every=16), Above(level), Reach()]
                callbacks.append(EvalCallback(make(count=1), n_eval_episodes=1, eval_freq=12, verbose=0))
                model.learn(48, callbacks, log_interval=1, reset_num_timesteps=False)
                model.set_env(make(**forked) if phase else make())
                model.gamma *= 0.9
    """)  # fmt: skip
    launch("train.py", STOP="SIGKILL@70", status=KILLED)
    launch("train.py", ROOT="whole")
    launch("train.py", STOP="SIGKILL@120", status=KILLED)
    assert not warnings_in(launch("train.py"))
    run = assert_as_uninterrupted(project, "parameters", "replay_buffer")
    assert [resume["step"] for resume in run.resumes] == [64, 112]


def test_a_changed_set_up_is_named_and_the_run_stays_resumable(project, launch):
    write(project, SET_UP, MORE, """
        change = os.environ.get("CHANGE")
        wrapper = gymnasium.wrappers.RecordEpisodeStatistics if change == "wrapper" else None
        changes = {"network": {"policy_kwargs": {"net_arch": [9]}}, "buffer": {"buffer_size": 60}}
        with rla.start("task", root=ROOT, resume="auto"):
            model = DQN(env=make(wrapper_class=wrapper), **off_policy | changes.get(change, {}))
            model.learn(96, [RlaCallback(checkpoint_every=48), Reach()], log_interval=1)
    """)  # fmt: skip
    launch("train.py", ROOT="whole")
    launch("train.py", STOP="SIGKILL@60", status=KILLED)
    for change, named in [
        ("network", "q_net.0.weight' has a size mismatch"),
        ("buffer", "'model.replay_buffer' cannot be restored from the checkpoint: it has 30 places"),
        ("wrapper", "'model.env.venv.envs[0]' is a RecordEpisodeStatistics, but was saved as a Monitor"),
    ]:
        assert named in launch("train.py", CHANGE=change, status=1)
    launch("train.py")
    assert_as_uninterrupted(project, "parameters", "replay_buffer")


def test_a_fork_keeps_its_own_settings_and_callbacks(project, launch):
    write(project, SET_UP, """
        from stable_baselines3.common.utils import LinearSchedule

        PPO(env=make(), **ppo).learn(64, [RlaCallback("parent"), Reach()])
        model = PPO(env=make(), learning_rate=LinearSchedule(0.5, 0.0, 1.0), clip_range=0.3, **ppo | {"n_epochs": 3})
        evaluation = EvalCallback(make(count=1), n_eval_episodes=1, eval_freq=16, verbose=0)
        model.learn(128, [RlaCallback("fork", fork=rla.runs("runs", "parent")[0]), evaluation])
    """)  # fmt: skip
    assert not warnings_in(launch("train.py"))
    (fork,) = rla.runs("runs", "fork")
    rows = fork.metrics().set_index("time-step").loc[96]
    assert (rows["train/learning_rate"], rows["train/clip_range"], rows["train/n_updates"]) == (0.125, 0.3, 7)
    assert rows["eval/mean_reward"] > 0


def test_weights_and_transitions_are_stored_once(project, launch):
    write(project, SET_UP, """
        model = DQN("MlpPolicy", "CartPole-v1", buffer_size=10**6, policy_kwargs={"net_arch": [512, 512]})
        model.replay_buffer.pos = 50_000
        model.learn(8, RlaCallback("task"))
    """)  # fmt: skip
    launch("train.py")
    saved = (run := project.only_run()).load_checkpoint()[1]["trained"]
    needed = sum(one.nbytes for one in [*saved["parameters"]["policy"].values(), *saved["replay_buffer"].values()])
    (file,) = project.folder.glob("runs/checkpoint/**/*.pt")
    assert run.checkpoints() == [8] and 4e6 < needed < file.stat().st_size < 1.05 * needed


def test_a_replay_buffer_is_stored_in_chunks_by_default(project, launch):
    write(project, SET_UP, MORE, """
        model = DQN(env="CartPole-v1", **off_policy | {"buffer_size": 200_000})
        buffer, rng = model.replay_buffer, np.random.default_rng(0)
        buffer.observations[:], buffer.next_observations[:] = rng.random((2, *buffer.observations.shape))
        buffer.pos, buffer.full = 199_950, True
        model.learn(160, [RlaCallback("task", root=ROOT, checkpoint_every=32), Reach()], log_interval=1)
    """)  # fmt: skip
    run = kill_and_resume(project, launch)
    arrays = run.load_checkpoint()[1]["trained"]["replay_buffer"]
    size = 2 * arrays["observations", None].nbytes
    assert len(run.checkpoints()) == 3 and size < pack_bytes(run) < 1.3 * size


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_a_run_of_format_1_goes_on(project, launch, algorithm):
    stored_script = shutil.copy(REPOSITORY / "tests/format_1/sb3.py", project.folder)
    # It is part of the fixture, and reaches into the rla that made the root to wait for a checkpoint.
    script = project.write("../with_old_names.py", f"""
        import runpy, rla
        rla.current = rla.run.current
        rla.run.lifecycle.OpenRun.saver = property(lambda run: run.checkpointer)
        runpy.run_path({stored_script!r}, run_name="__main__")
    """)  # fmt: skip
    shutil.copytree(REPOSITORY / "tests/format_1/sb3_root", "old")
    launch(script, algorithm, "whole")
    output = launch(script, algorithm, "old", 70, status=KILLED) + launch(script, algorithm, "old")
    (run,), (whole,) = rla.runs("old", algorithm), rla.runs("whole")
    assert not warnings_in(output) and run.resumes == [{"step": step, "problems": []} for step in (32, 64)]
    # Approximate, because another processor may round differently from the one that made the root.
    rows, expected = (history(one).drop(columns=WALL_CLOCK) for one in (run, whole))
    # Of several dumps at one timestep, the version that made the root kept only the last.
    steps = expected["time-step"]
    expected = expected[(steps > 32) | ~steps.duplicated(keep="last")].reset_index(drop=True)
    pd.testing.assert_frame_equal(rows, expected, rtol=1e-3, atol=1e-4, check_like=True)
