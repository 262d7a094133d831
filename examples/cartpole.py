"""PPO learns CartPole under rla's singleton API. Then a sweep compares two learning rates over a few seeds.

It takes about two minutes on two CPU cores.
"""

import argparse
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

import rla
from rla import logger, tester, time_used_wrap

ENVS, HORIZON, EPOCHS = 8, 128, 8
GAMMA, LAMBDA, CLIP = 0.98, 0.8, 0.2
SWEEP, SWEEP_TASK = "learning-rates", "cartpole-sweep"


def mlp(outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))


class Agent:
    def __init__(self, lr: float, seed: int) -> None:
        self.policy, self.value = mlp(2), mlp(1)
        self.optimizer = torch.optim.Adam([*self.policy.parameters(), *self.value.parameters()], lr)
        self.envs = [gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1")) for _ in range(ENVS)]
        self.observations = np.stack([env.reset(seed=seed * ENVS + i)[0] for i, env in enumerate(self.envs)])

    @torch.no_grad()
    def collect(self) -> list[Tensor]:
        steps = []
        for _ in range(HORIZON):
            before = torch.tensor(self.observations)
            choice = torch.distributions.Categorical(logits=self.policy(before))
            actions = choice.sample()
            after, fell, ended = torch.zeros(ENVS, 4), torch.zeros(ENVS), torch.zeros(ENVS)
            for i, env in enumerate(self.envs):
                observation, _, terminated, truncated, info = env.step(int(actions[i]))
                after[i], fell[i], ended[i] = torch.tensor(observation), terminated, terminated or truncated
                self.observations[i] = env.reset()[0] if ended[i] else observation
                if ended[i]:
                    logger.logkv_mean("episode/return", info["episode"]["r"])
            steps.append((before, actions, choice.log_prob(actions), after, fell, ended))
        before, actions, log_probs, after, fell, ended = map(torch.stack, zip(*steps, strict=True))

        # Generalised advantage estimation. Every step is worth a reward of 1.
        values = self.value(before).squeeze(-1)
        advantages = 1 + GAMMA * (1 - fell) * self.value(after).squeeze(-1) - values
        for t in reversed(range(HORIZON - 1)):
            advantages[t] += GAMMA * LAMBDA * (1 - ended[t]) * advantages[t + 1]
        return [column.flatten(0, 1) for column in (before, actions, log_probs, advantages, advantages + values)]

    def update(self, batch: list[Tensor]) -> None:
        for _ in range(EPOCHS):
            for indices in torch.randperm(ENVS * HORIZON).split(128):
                observations, actions, old_log_probs, advantages, returns = (column[indices] for column in batch)
                advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
                choice = torch.distributions.Categorical(logits=self.policy(observations))
                ratio = (choice.log_prob(actions) - old_log_probs).exp()
                policy_loss = -torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages).mean()
                value_loss = (self.value(observations).squeeze(-1) - returns).square().mean()
                self.optimizer.zero_grad()
                (policy_loss + 0.5 * value_loss).backward()
                self.optimizer.step()
                logger.logkv_mean("loss/policy", policy_loss)
                logger.logkv_mean("loss/value", value_loss)


def train(root: str, lr: float = 1e-3, seed: int = 0, iterations: int = 100, task: str = "cartpole") -> str:
    """Returns the run's record date."""
    tester.set_hyper_param(env="CartPole-v1", lr=lr, seed=seed, iterations=iterations)
    tester.add_record_param(["lr", "seed"])
    tester.configure(task, data_root=root, code_root=Path(__file__).parent)
    tester.log_files_gen()
    tester.new_saver(max_to_keep=3)

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    agent = Agent(lr, seed)
    for iteration in range(1, iterations + 1):
        agent.optimizer.param_groups[0]["lr"] = lr * (1 - (iteration - 1) / iterations)
        tester.time_record("rollout")
        batch = agent.collect()
        tester.time_record_end("rollout")
        tester.time_step_holder.set_time(iteration * ENVS * HORIZON)
        time_used_wrap("update", agent.update, batch)  # also dumps the row
        if iteration % 10 == 0 or iteration == iterations:
            tester.save_checkpoint({"policy": agent.policy.state_dict()}, related_variable={"iteration": iteration})
    tester.finish()
    return f"{tester.record_date:%Y/%m/%d/%H-%M-%S-%f}"


@torch.no_grad()
def evaluate(root: str, record_date: str, episodes: int = 20) -> float:
    """Loads the run back by its record date and plays with the restored policy."""
    old = tester.load_tester(record_date, "cartpole", root)
    step, checkpoint = old.load_checkpoint()
    policy = mlp(2)
    policy.load_state_dict(checkpoint["policy"])
    env, total = gym.make(old.hyper_param["env"]), 0.0
    for episode in range(episodes):
        observation, done = env.reset(seed=1000 + episode)[0], False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(int(policy(torch.tensor(observation)).argmax()))
            total, done = total + float(reward), terminated or truncated
    print(f"\nReloaded run {record_date}, checkpoint of step {step}.")
    print(f"Mean return of the restored policy over {episodes} episodes: {total / episodes:.1f} (500 is the most)\n")
    old.print_log_dir()
    print(f"\nSee the curves with: {Path(sys.executable).with_name('tensorboard')} --logdir {Path(root, 'log')}")
    return total / episodes


def compare(root: str, seeds: int) -> None:
    """Sweeps over learning rates and seeds, and draws the comparison. Trials that finished earlier are skipped."""
    script = Path(__file__).resolve()
    sweep = ["sweep", "--name", SWEEP, "--root", str(Path(root).resolve()), "--jobs", "2"]
    sweep += ["--grid", "lr=0.0001,0.001", "--seeds", str(seeds)]
    sweep += ["--", sys.executable, script.name, "--trial", "--iterations", "20"]
    print(f"\nComparing two learning rates with:\n  rla {shlex.join(sweep)}\n", flush=True)
    with subprocess.Popen([sys.executable, "-m", "rla", *sweep], cwd=script.parent) as launcher:
        on_ctrl_c = signal.signal(signal.SIGINT, signal.SIG_IGN)  # it is for the sweep, which stops its trials
    signal.signal(signal.SIGINT, on_ctrl_c)
    if launcher.returncode:
        sys.exit(launcher.returncode)

    runs = rla.runs(root, SWEEP_TASK, where=f"sweep == '{SWEEP}' and seed < {seeds}")
    figure = Path(root, "cartpole-comparison.png")
    runs.plot("episode/return", by="lr", title="PPO on CartPole-v1", save=figure)
    print(f"\nFinal return, with 95% bootstrap intervals:\n{runs.scores('episode/return', 'lr', target=500)}")
    print(f"\nThe comparison is drawn in {figure}")
    print(f"List the runs with: {Path(sys.executable).with_name('rla')} ls --root {root} --sort episode/return")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="runs", help="the data root")
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--iterations", type=int, default=100, help=f"of {ENVS * HORIZON} environment steps each")
    parser.add_argument("--load", metavar="RECORD_DATE", help="evaluate this run instead of training one")
    parser.add_argument("--seeds", type=int, default=3, help="per learning rate in the comparison; 0 skips it")
    parser.add_argument("--trial", action="store_true", help="only train, as one trial of the comparison")
    args = parser.parse_args()
    if args.trial:
        train(args.root, args.lr, args.seed, args.iterations, SWEEP_TASK)
    elif args.load:
        evaluate(args.root, args.load)
    else:
        evaluate(args.root, train(args.root, args.lr, args.seed, args.iterations))
        if args.seeds > 0:
            compare(args.root, args.seeds)
