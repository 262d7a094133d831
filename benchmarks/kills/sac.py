"""A tiny SAC on Ant, inside a function. Its buffer wraps around, and its episodes end both ways."""

import copy
import sys

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

import rla


def network(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, 16), nn.ReLU(), nn.Linear(16, outputs))


def act(actor: nn.Module, observations: Tensor) -> tuple[Tensor, Tensor]:
    """Actions and their log-probabilities."""
    mean, log_std = actor(observations).chunk(2, -1)
    normal = torch.distributions.Normal(mean, log_std.clamp(-5, 1).exp())
    raw = normal.rsample()
    return raw.tanh(), (normal.log_prob(raw) - torch.log(1 - raw.tanh() ** 2 + 1e-6)).sum(-1)


def value(critics: nn.ModuleList, observations: Tensor, actions: Tensor) -> Tensor:
    """One column for each critic."""
    return torch.cat([critic(torch.cat([observations, actions], -1)) for critic in critics], -1)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def main(steps: int) -> None:
    run = rla.start("sac", {"steps": steps}, resume="auto")
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    env = gym.make("Ant-v5", max_episode_steps=70)
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    inputs, outputs = len(observation), env.action_space.shape[0]
    actor = network(inputs, 2 * outputs)
    critics = nn.ModuleList(network(inputs + outputs, 1) for _ in range(2))
    targets = copy.deepcopy(critics)
    log_temperature = torch.zeros((), requires_grad=True)
    actor_optimizer = torch.optim.Adam([*actor.parameters(), log_temperature])
    critic_optimizer = torch.optim.Adam(critics.parameters())
    widths = [inputs, outputs, 1, inputs, 1]
    replay = np.zeros((200, sum(widths)), np.float32)
    episode_return = 0.0

    run.track_variables()
    for step in run.steps(steps, checkpoint_every=25):
        with torch.no_grad():
            action = env.action_space.sample() if step < 40 else act(actor, Tensor(observation))[0].numpy()
        following, reward, terminated, truncated, _ = env.step(action)
        replay[step % len(replay)] = np.hstack([observation, action, reward, following, terminated])
        observation, episode_return = following, episode_return + float(reward)
        if terminated or truncated:
            run.log({"episode/return": episode_return})
            observation, episode_return = env.reset()[0], 0.0
        if step < 40 or step % 2:
            continue

        batch = torch.from_numpy(replay[rng.integers(min(step + 1, len(replay)), size=16)])
        observations, actions, rewards, next_observations, ends = batch.split(widths, 1)
        temperature = log_temperature.exp().item()
        with torch.no_grad():
            next_actions, log_probs = act(actor, next_observations)
            future = value(targets, next_observations, next_actions).amin(1) - temperature * log_probs
        critic_loss = (value(critics, observations, actions) - rewards - 0.99 * (1 - ends) * future[:, None]).square()
        descend(critic_optimizer, critic_loss.mean())
        actions, log_probs = act(actor, observations)
        actor_loss = temperature * log_probs - value(critics, observations, actions).amin(1)
        descend(actor_optimizer, (actor_loss - log_temperature * (log_probs.detach() - outputs)).mean())
        for target, parameter in zip(targets.parameters(), critics.parameters(), strict=True):
            target.data.lerp_(parameter.data, 0.01)
        run.log({"loss/critic": critic_loss.mean(), "loss/actor": actor_loss.mean(), "temperature": temperature})


if __name__ == "__main__":
    main(int(sys.argv[1]))
