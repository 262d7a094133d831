"""What tracking adds to a step of an environment, resets included.

Two equal environments play the same actions in short turns, and one is tracked. Each turn is played in several
rounds and counts with its least CPU time, since a shared machine's speed drifts by more than is measured here.
Each has a process of its own, since Python tunes the code that they share to the objects that it meets.
"""

import argparse
import multiprocessing
import os
import time
from multiprocessing.connection import Connection

import gymnasium as gym
import numpy as np
from report import Report

from rla.state.tracker import Tracker

#: The steps of one turn, which takes some milliseconds.
ENVIRONMENTS = {
    "CartPole-v1": 300,
    "LunarLander-v3": 100,
    "LunarLanderContinuous-v3": 100,
    "BipedalWalker-v3": 30,
    "CarRacing-v3": 1,
    "ale_py:ALE/Pong-v5": 10,
    "ale_py:BreakoutNoFrameskip-v4": 30,
    "Hopper-v5": 50,
    "shimmy:dm_control/cartpole-swingup-v0": 50,
    "minigrid:MiniGrid-DoorKey-8x8-v0": 50,
}
TURNS = 20


def play(env: gym.Env, actions: list) -> float:
    began = time.process_time()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return time.process_time() - began


def serve(name: str, is_tracked: bool, pipe: Connection) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    env = gym.make(name)
    env.action_space.seed(0)
    turns = [[env.action_space.sample() for _ in range(ENVIRONMENTS[name])] for _ in range(TURNS)]
    tracker = Tracker()
    if is_tracked:
        tracker.add({"env": env})
    while (turn := pipe.recv()) is not None:
        if turn == 0:
            env.reset(seed=0)
        pipe.send(play(env, turns[turn]))


def seconds_per_step(name: str, rounds: int) -> tuple[float, float]:
    """Untracked and tracked."""
    context = multiprocessing.get_context("fork")
    pipes = []
    for is_tracked in (False, True):
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(name, is_tracked, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    seconds = np.empty((rounds, TURNS, 2))
    for round_ in range(rounds):
        for turn in range(TURNS):
            for which in (0, 1) if (round_ + turn) % 2 else (1, 0):
                pipes[which].send(turn)
                seconds[round_, turn, which] = pipes[which].recv()
    for pipe in pipes:
        pipe.send(None)
    untracked, tracked = seconds.min(axis=0).sum(axis=0) / (TURNS * ENVIRONMENTS[name])
    return untracked, tracked


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ENVIRONMENTS, default=list(ENVIRONMENTS))
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    report = Report("A step of a tracked environment, against an untracked one")
    for name in options.only:
        untracked, tracked = seconds_per_step(name, options.rounds)
        report.target(f"{name.split(':')[-1]}, {untracked * 1e6:.0f} µs", 100 * (tracked / untracked - 1), 3, "% more")
    report.exit()
