"""PPO on MuJoCo's Hopper. Kill it at any instant and run the same command again: it goes on, bit for bit."""

import argparse

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers import vector
from torch import Tensor, nn
from torch.distributions import Independent, Normal

import rla

DISCOUNT, TRACE_DECAY, CLIP = 0.99, 0.95, 0.2

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="runs")
parser.add_argument("--env", default="Hopper-v5")
parser.add_argument("--steps", type=int, default=300_000, help="of all environments together")
parser.add_argument("--envs", type=int, default=8)
parser.add_argument("--horizon", type=int, default=256, help="steps of each environment in a rollout")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--minibatch", type=int, default=256)
parser.add_argument("--lr", type=float, default=1e-3)
parser.add_argument("--checkpoint-every", type=int, default=10, help="rollouts")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()


def network(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))


class Agent(nn.Module):
    def __init__(self, inputs: int, actions: int) -> None:
        super().__init__()
        self.mean, self.critic = network(inputs, actions), network(inputs, 1)
        self.log_std = nn.Parameter(torch.full((actions,), -0.5))

    def policy(self, observations: Tensor) -> Independent:
        return Independent(Normal(self.mean(observations), self.log_std.exp()), 1)

    def value(self, observations: Tensor) -> Tensor:
        return self.critic(observations).squeeze(-1)


def estimate_advantages(values: Tensor, rewards: Tensor, terminated: Tensor, is_reset: Tensor) -> Tensor:
    """`values` has one row more than the others. A step that only resets its environment cuts the trace."""
    errors = rewards + DISCOUNT * values[1:] * ~terminated - values[:-1]
    advantages = torch.zeros_like(values)
    for t in reversed(range(len(errors))):
        advantages[t] = (errors[t] + DISCOUNT * TRACE_DECAY * advantages[t + 1]) * ~is_reset[t]
    return advantages[:-1]


run = rla.start("ppo-mujoco", args, root=args.root, name_by=["env", "seed"], resume="auto")

torch.set_num_threads(1)
torch.manual_seed(args.seed)
envs = gym.make_vec(args.env, args.envs, vectorization_mode="sync")
envs = vector.RecordEpisodeStatistics(vector.ClipAction(envs))
envs = vector.NormalizeReward(vector.NormalizeObservation(envs), gamma=DISCOUNT)
agent = Agent(envs.single_observation_space.shape[0], envs.single_action_space.shape[0])
optimizer = torch.optim.Adam(agent.parameters(), args.lr)
observation = torch.tensor(envs.reset(seed=args.seed)[0], dtype=torch.float32)
has_ended = np.zeros(args.envs, bool)
rollout_size = args.envs * args.horizon

run.track_variables()
for step in run.steps(range(rollout_size, args.steps + 1, rollout_size), checkpoint_every=args.checkpoint_every):
    rollout, episode_returns = [], []
    for _ in range(args.horizon):
        with torch.no_grad():
            action = agent.policy(observation).sample()
        following, reward, terminated, truncated, info = envs.step(action.numpy())
        # Gymnasium resets an environment in the step after its episode has ended.
        rollout.append((observation, action, *map(torch.tensor, (reward, terminated, has_ended))))
        observation, has_ended = torch.tensor(following, dtype=torch.float32), terminated | truncated
        if has_ended.any():
            episode_returns.extend(info["episode"]["r"][has_ended])

    observations, actions, rewards, terminations, is_reset = map(torch.stack, zip(*rollout, strict=True))
    with torch.no_grad():
        values = agent.value(torch.cat([observations, observation[None]]))
        advantages = estimate_advantages(values, rewards.float(), terminations, is_reset)
        targets = (values[:-1] + advantages)[~is_reset]
        observations, actions, advantages = observations[~is_reset], actions[~is_reset], advantages[~is_reset]
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        old_log_probs = agent.policy(observations).log_prob(actions)

    optimizer.param_groups[0]["lr"] = args.lr * (1 - (step - rollout_size) / args.steps)
    for _ in range(args.epochs):
        for rows in torch.randperm(len(targets)).tensor_split(max(1, rollout_size // args.minibatch)):
            ratio = (agent.policy(observations[rows]).log_prob(actions[rows]) - old_log_probs[rows]).exp()
            gain = torch.minimum(ratio * advantages[rows], ratio.clamp(1 - CLIP, 1 + CLIP) * advantages[rows]).mean()
            value_loss = nn.functional.mse_loss(agent.value(observations[rows]), targets[rows])
            optimizer.zero_grad()
            (0.5 * value_loss - gain).backward()
            nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
            optimizer.step()

    row = {"loss/policy": -gain, "loss/value": value_loss, "policy/std": agent.log_std.exp().mean()}
    if episode_returns:
        row["episode/return"] = np.mean(episode_returns)
    run.log(row)
