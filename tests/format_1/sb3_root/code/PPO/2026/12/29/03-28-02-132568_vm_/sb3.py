"""The program that made sb3_root: `python sb3.py ALGORITHM ROOT [the timestep at which to kill it]`."""

import os
import signal
import sys

import numpy
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

import rla
from rla.integrations.sb3 import RlaCallback


class Kill(BaseCallback):
    def _on_step(self):
        if [str(self.num_timesteps)] == sys.argv[3:]:
            rla.current.run.saver.wait()
            os.killpg(0, signal.SIGKILL)
        return True


def make(count, **options):
    return VecNormalize(make_vec_env("Pendulum-v1", count, seed=0, env_kwargs={"max_episode_steps": 10}, **options))


if __name__ == "__main__":
    algorithm, root = sys.argv[1:3]
    small = {"policy": "MlpPolicy", "policy_kwargs": {"net_arch": [4]}, "seed": 0, "batch_size": 16}
    if algorithm == "PPO":
        env = make(2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
        model = PPO(env=env, n_steps=8, n_epochs=1, use_sde=True, **small)
    else:
        noise = OrnsteinUhlenbeckActionNoise(numpy.zeros(1), numpy.ones(1))
        model = SAC(env=make(2), action_noise=noise, buffer_size=200, learning_starts=16, train_freq=4, **small)
    saving = RlaCallback(algorithm, root=root, config={"LOG_USED": ["csv"]}, checkpoint_every=32, keep=1)
    model.learn(96, [saving, EvalCallback(make(1), n_eval_episodes=1, eval_freq=12, verbose=0), Kill()], log_interval=1)
