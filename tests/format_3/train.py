"""The program that made the root beside it. Its arithmetic is exact, so every processor gives the same values."""

import collections
import os
import signal
import sys

import numpy as np
import torch

import rla

Transition = collections.namedtuple("Transition", "obs reward next_obs")


class Ring:
    def __init__(self):
        self.rows = np.zeros((1 << 15, 4))

    def __getstate__(self):
        return {"rows": self.rows}

    def __setstate__(self, state):
        self.rows = state["rows"].reshape(-1, 4)


def main(root, kill_at=None):
    run = rla.start("agent", root=root, config={"LOG_USED": ["csv", "json", "tensorboard"]}, resume="auto", keep=1)
    net, rng = torch.nn.Linear(1, 1, bias=False), np.random.default_rng(0)
    torch.nn.init.ones_(net.weight)
    ring, visits = Ring(), torch.zeros(4, 1 << 17, dtype=torch.bfloat16).T
    recent, obs = collections.deque(maxlen=300), np.zeros(4)
    run.track_variables(exclude=["kill_at"])
    for step in run.steps(12):
        for reward in rng.integers(9, size=100):
            next_obs = obs + rng.integers(-1, 2, size=4)
            recent.append(Transition(obs, reward, next_obs))
            obs = next_obs
        obs += 1  # and so the newest transition's next_obs
        # The first steps fill a chunk that all later checkpoints share.
        ring.rows[step if step < 4 else -step] = recent[0].obs
        visits[step, 0] += step
        net.weight.data += float(ring.rows.sum() + visits.sum().item())
        row = {"weight": net.weight.item(), "seen": sum(one.next_obs.sum() + one.reward for one in recent)}
        run.log(row | ({"late": step} if step > 7 else {}))
        if step % 4 == 3:
            run.checkpoint(wait=True)
        if step == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
    run.finish()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
