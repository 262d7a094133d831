"""stable-baselines3 with tiny networks: SAC on Pendulum, or PPO on Hopper inside VecNormalize."""

import sys

from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from rla.integrations.sb3 import RlaCallback

name, steps = sys.argv[1], int(sys.argv[2])
shared = {"policy_kwargs": {"net_arch": [16]}, "batch_size": 32, "seed": 0}
if name == "Pendulum-v1":
    env = make_vec_env(name, seed=0, env_kwargs={"max_episode_steps": 70})
    model = SAC("MlpPolicy", env, buffer_size=300, learning_starts=40, train_freq=5, **shared)
else:
    env = VecNormalize(make_vec_env(name, n_envs=2, seed=0))
    model = PPO("MlpPolicy", env, n_steps=32, n_epochs=2, **shared)
model.learn(steps, log_interval=1, callback=RlaCallback("sb3", checkpoint_every=60))
