"""stable-baselines3 on CartPole. Stop it and run the same command again: it goes on, bit for bit."""

import argparse

from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from rla.integrations.sb3 import RlaCallback

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--algorithm", choices=["PPO", "DQN"], default="PPO")
parser.add_argument("--timesteps", type=int, default=50_000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

env = VecNormalize(make_vec_env("CartPole-v1", n_envs=4, seed=args.seed))
if args.algorithm == "PPO":
    model = PPO("MlpPolicy", env, n_steps=128, batch_size=256, learning_rate=1e-3, seed=args.seed)
else:
    model = DQN("MlpPolicy", env, learning_rate=1e-3, target_update_interval=500, train_freq=1, seed=args.seed)
model.learn(args.timesteps, callback=RlaCallback("sb3-cartpole", name_by=["algorithm", "seed"], checkpoint_every=5000))
