"""A tiny DQN on Breakout with sticky actions, under the usual wrappers. Its buffer is a deque of transitions."""

import collections
import copy
import random
import sys

import ale_py
import gymnasium as gym
import numpy as np
import torch
from torch import nn

import rla

steps = int(sys.argv[1])
run = rla.start("dqn", {"steps": steps}, resume="auto")
random.seed(0)
torch.manual_seed(0)
gym.register_envs(ale_py)
env = gym.make("ALE/Breakout-v5", frameskip=1, repeat_action_probability=0.25, max_episode_steps=800)
env = gym.wrappers.AtariPreprocessing(env, screen_size=32)
env = gym.wrappers.RecordEpisodeStatistics(gym.wrappers.FrameStackObservation(env, 4))
env.action_space.seed(0)
observation, _ = env.reset(seed=0)
net = nn.Sequential(nn.Conv2d(4, 4, 4, stride=4), nn.ReLU(), nn.Flatten(), nn.Linear(256, int(env.action_space.n)))
target = copy.deepcopy(net)
optimizer = torch.optim.RMSprop(net.parameters(), 1e-3)
replay = collections.deque(maxlen=100)

run.track_variables()
for step in run.steps(range(1, steps + 1), checkpoint_every=40):
    if random.random() < 1 - 0.7 * step / steps:
        action = int(env.action_space.sample())
    else:
        action = int(net(torch.tensor(observation[None]) / 255).argmax())
    following, reward, terminated, truncated, info = env.step(action)
    replay.append((observation, action, np.float32(reward), following, terminated))
    observation = following
    if terminated or truncated:
        run.log({"episode/return": info["episode"]["r"], "episode/length": info["episode"]["l"]})
        observation, _ = env.reset()
    if step > 30 and step % 4 == 0:
        columns = zip(*random.sample(replay, 8), strict=True)
        observations, actions, rewards, next_observations, ends = (torch.tensor(np.array(one)) for one in columns)
        goals = rewards + 0.99 * ~ends * target(next_observations / 255).amax(1).detach()
        loss = nn.functional.smooth_l1_loss(net(observations / 255).gather(1, actions[:, None])[:, 0], goals)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.log({"loss": loss})
    if step % 90 == 0:
        target = copy.deepcopy(net)
