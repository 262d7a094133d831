"""DQN on CartPole that can be killed at any instant. Run the same command again and it goes on, bit for bit."""

import argparse
import copy
import random

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

import rla


class ReplayBuffer:
    """A plain object: rla saves and restores its attributes."""

    def __init__(self, capacity: int) -> None:
        # Observation (4), action, reward, next observation (4), terminated.
        self.transitions = np.zeros((capacity, 11), np.float32)
        self.count = 0

    def add(self, *parts: object) -> None:
        self.transitions[self.count % len(self.transitions)] = np.hstack(parts)
        self.count += 1

    def sample(self, size: int) -> tuple[Tensor, ...]:
        rows = np.random.randint(min(self.count, len(self.transitions)), size=size)
        return torch.from_numpy(self.transitions[rows]).split([4, 1, 1, 4, 1], dim=1)


def learn(net: nn.Module, target: nn.Module, optimizer: torch.optim.Optimizer, buffer: ReplayBuffer) -> Tensor:
    observations, actions, rewards, next_observations, terminated = buffer.sample(64)
    with torch.no_grad():
        best = net(next_observations).argmax(1, keepdim=True)
        goal = rewards + 0.99 * (1 - terminated) * target(next_observations).gather(1, best)
    loss = nn.functional.smooth_l1_loss(net(observations).gather(1, actions.long()), goal)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="runs")
    parser.add_argument("--steps", type=int, default=30_000)
    parser.add_argument("--checkpoint-every", type=int, default=1000)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.set_num_threads(1)
    random.seed(args.seed)
    np.random.seed(args.seed)
    torch.manual_seed(args.seed)
    env = gym.make("CartPole-v1")
    net = nn.Sequential(
        nn.Linear(4, 128), nn.ReLU(), nn.Dropout(0.01), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    )
    target = copy.deepcopy(net).eval()
    optimizer = torch.optim.Adam(net.parameters(), args.lr)
    buffer = ReplayBuffer(20_000)
    # Loop variables that outlive a step belong in something that can be tracked.
    episode = {"observation": env.reset(seed=args.seed)[0], "return": 0.0}

    params = {"lr": args.lr, "seed": args.seed, "steps": args.steps}
    with rla.start("dqn", params, root=args.root, name_by=["lr", "seed"], resume="auto") as run:
        run.track(net=net, target=target, optimizer=optimizer, buffer=buffer, env=env, episode=episode)
        for step in run.steps(args.steps, checkpoint_every=args.checkpoint_every):
            epsilon = max(0.02, 1 - step / (0.2 * args.steps))
            with torch.no_grad():
                greedy = int(net(torch.from_numpy(episode["observation"])).argmax())
            action = random.randrange(2) if random.random() < epsilon else greedy
            observation, reward, terminated, truncated, _ = env.step(action)
            buffer.add(episode["observation"], action, reward, observation, terminated)
            episode.update({"observation": observation, "return": episode["return"] + float(reward)})
            if terminated or truncated:
                run.log({"episode/return": episode["return"], "epsilon": epsilon})
                episode.update({"observation": env.reset()[0], "return": 0.0})
            if step >= 100:
                run.log({"loss": learn(net, target, optimizer, buffer)})
            if step % 200 == 0:
                target.load_state_dict(net.state_dict())


if __name__ == "__main__":
    main()
