"""The program that made the root beside it. Its arithmetic is exact, so every processor gives the same values."""

import collections
import os
import random
import signal
import sys

import gymnasium as gym
import numpy as np
import torch

import rla

Transition = collections.namedtuple("Transition", "obs reward")


class Agent:
    def __init__(self):
        self.net, self.target = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)
        for weight in (*self.net.parameters(), *self.target.parameters()):
            torch.nn.init.ones_(weight)
        self.optimizer = torch.optim.SGD(self.net.parameters(), 0.5, momentum=0.5)
        self.buffer, self.rng = collections.deque(maxlen=5), np.random.default_rng(0)


def main(root, kill_at=None):
    run = rla.start("agent", root=root, config={"LOG_USED": ["csv"]}, resume="auto", keep=1)
    random.seed(0)
    agent, env = Agent(), gym.make("FrozenLake-v1")
    net, (obs, _) = agent.net, env.reset(seed=0)
    visits, tasks, total = np.zeros(16), set(range(0, 99, 7)), 0
    run.track_variables(exclude=["kill_at"])
    for step in run.steps(range(10, 34, 2), checkpoint_every=4):
        obs, reward, is_over, *_ = env.step(int(agent.rng.integers(4)))
        obs = env.reset()[0] if is_over else obs
        agent.buffer.append(Transition(obs, reward))
        agent.net, agent.target = agent.target, agent.net
        if step == 12:
            corner = visits[:4]
        visits[obs] += 1
        agent.optimizer.zero_grad()
        net(torch.tensor([float(random.choice(agent.buffer).obs)])).backward()
        agent.optimizer.step()
        total += tasks.pop() + agent.net.weight.item() + (corner.sum() if step > 12 else 0)
        run.log({"total": total})
        if step == kill_at:
            run.checkpoint(wait=True)
            os.kill(os.getpid(), signal.SIGKILL)
    run.finish()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
