"""What a resume of stable-baselines3 restores, and what it says where it cannot."""

import pytest

from tests.integrations.stopping import KILLED, assert_as_uninterrupted, write
from tests.integrations.test_sb3 import SET_UP
from tests.support import warnings_in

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
