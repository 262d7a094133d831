"""Plants one mistake at a time in two right scripts, and counts how many `rla check` finds and names.

    python benchmarks/planted_mistakes.py [NAME]...

A mistake counts as named if its object heads the list of those that were not restored.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

HELPERS = """
visits = {}

def exploration_bonus(cell):
    visits[cell] = visits.get(cell, 0) + 1
    return visits[cell] ** -0.5
"""

#: Q-learning with linear features, at module level. Each piece of state steers what is logged.
NUMPY_SCRIPT = """
import itertools, random, time
from collections import deque
import numpy as np
import helpers, rla

class Corridor:
    def __init__(self):
        self.rng = random.Random(3)
        self.reset()
    def reset(self):
        self.x = self.rng.uniform(-0.5, 0.5)
        return np.array([self.x, 1.0])
    def step(self, action):
        self.x += 0.1 * (action - 0.5) + self.rng.gauss(0, 0.05)
        return np.array([self.x, 1.0]), self.x, abs(self.x) > 1

class Normaliser:
    def __init__(self):
        self.mean, self.count = np.zeros(2), 0
    def __call__(self, x):
        self.count += 1
        self.mean += (x - self.mean) / self.count
        return x - 0.5 * self.mean

class Momentum:
    def __init__(self):
        self.lr, self.velocity = 0.02, np.zeros((2, 2))
    def step(self, weights, gradient):
        self.velocity = 0.9 * self.velocity + gradient
        weights -= self.lr * self.velocity
    def state_dict(self):
        return {"lr": self.lr, "velocity": self.velocity}
    def load_state_dict(self, state):
        vars(self).update(state)

class Epsilon:
    calls = 0
    @classmethod
    def value(cls):
        cls.calls += 1
        return 0.99 ** cls.calls

def make_smoother(memory):
    def smooth(value):
        memory["mean"] = 0.9 * memory["mean"] + 0.1 * value
        return memory["mean"]
    return smooth

np.random.seed(0)
run = rla.start("corridor", {"seed": 0}, resume="auto")
env, normalise, optimizer = Corridor(), Normaliser(), Momentum()
weights = np.random.normal(size=(2, 2))
target, replay, rng = weights.copy(), deque(maxlen=500), np.random.default_rng(1)
memory = {"mean": 0.0}
smooth = make_smoother(memory)
state = {"obs": env.reset(), "updates": 0}
run.track(env=env, normalise=normalise, optimizer=optimizer, weights=weights, target=target, replay=replay,
          rng=rng, memory=memory, state=state, visits=helpers.visits)
start_time = time.time()
for step in run.steps(200, checkpoint_every=1000):
    features = normalise(state["obs"])
    epsilon = 0.99 ** step
    action = int(rng.integers(2)) if rng.random() < epsilon else int(np.argmax(weights @ features))
    following, reward, done = env.step(action)
    reward += helpers.exploration_bonus(round(env.x, 1))
    replay.append((features, action, reward, following))
    state["obs"] = env.reset() if done else following
    seen, taken, paid, then = replay[np.random.randint(len(replay))]
    error = weights[taken] @ seen - paid - 0.9 * (target @ then).max()
    gradient = np.zeros((2, 2))
    gradient[taken] = error * seen
    state["updates"] += 1
    optimizer.step(weights, gradient / state["updates"] ** 0.5)
    target += 0.05 * (weights - target)
    run.log({"error": error, "reward": smooth(reward), "SPS": step / (time.time() - start_time)})
"""

#: DQN on CartPole, inside a function. It learns only in the second half of its steps.
TORCH_SCRIPT = """
import copy, random, time
import gymnasium as gym, numpy as np, torch
import rla

def main():
    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"))
    env.action_space.seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2))
    target = copy.deepcopy(net)
    optimizer = torch.optim.Adam(net.parameters(), 1e-2)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 7, 0.95)
    log_scale = torch.zeros(())
    noise = torch.Generator().manual_seed(1)
    buffer, state = [], {"obs": env.reset(seed=0)[0]}
    run = rla.start("dqn", resume="auto")
    run.track(net=net, target=target, optimizer=optimizer, scheduler=scheduler, env=env, buffer=buffer,
              log_scale=log_scale, noise=noise, state=state)
    began = time.time()
    for step in run.steps(500):
        values = net(torch.from_numpy(state["obs"])) + 0.1 * torch.randn(2, generator=noise)
        action = env.action_space.sample() if random.random() < 0.3 else int(values.argmax())
        following, reward, terminated, truncated, info = env.step(action)
        buffer.append((state["obs"], action, reward, following, terminated))
        state["obs"] = env.reset()[0] if terminated or truncated else following
        if "episode" in info:
            run.log({"return": info["episode"]["r"], "episode_time": info["episode"]["t"]})
        if step >= 300:
            batch = zip(*random.sample(buffer, 16))
            obs, actions, rewards, then, over = (torch.tensor(np.array(part)) for part in batch)
            goal = rewards.float() * log_scale.exp() + 0.99 * ~over * target(then).detach().amax(1)
            loss = (net(obs)[range(16), actions] - goal).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
            log_scale -= 0.001 * loss.detach().clamp(max=1)
            if step % 20 == 0:
                target.load_state_dict(net.state_dict())
            run.log({"loss": loss, "steps_per_second": step / (time.time() - began)})

main()
"""

_LOOP = "start_time = time.time()\n"


class Mistake(NamedTuple):
    script: str
    #: What `rla check` should name.
    culprit: str
    #: Pairs of the right text and the wrong one.
    edits: list[tuple[str, str]]

    def text(self) -> str:
        text = self.script
        for right, wrong in self.edits:
            assert right in text, right
            text = text.replace(right, wrong)
        return text


def _untracked(script: str, name: str) -> Mistake:
    return Mistake(script, name, [(f"{name}={name},", "")])


def _with_state(culprit: str, set_up: str, right: str, wrong: str) -> Mistake:
    return Mistake(NUMPY_SCRIPT, culprit, [(_LOOP, f"{set_up}\n{_LOOP}"), (right, wrong)])


_EPSILON = "epsilon = 0.99 ** step"
MISTAKES = {
    "environment": _untracked(NUMPY_SCRIPT, "env"),
    "normaliser": _untracked(NUMPY_SCRIPT, "normalise"),
    "weights": _untracked(NUMPY_SCRIPT, "weights"),
    "replay buffer": _untracked(NUMPY_SCRIPT, "replay"),
    "own generator": _untracked(NUMPY_SCRIPT, "rng"),
    "closure": Mistake(
        NUMPY_SCRIPT, "smooth", [("memory=memory,", ""), ("make_smoother(memory)\n", "make_smoother(dict(memory))\n")]
    ),
    "module global": Mistake(NUMPY_SCRIPT, "helpers.visits", [(", visits=helpers.visits", "")]),
    "class attribute": Mistake(NUMPY_SCRIPT, "Epsilon", [(_EPSILON, "epsilon = Epsilon.value()")]),
    "counter": _with_state("updates", "updates = 0", 'state["updates"]', "updates"),
    "rebound variable": Mistake(
        NUMPY_SCRIPT, "target", [("target += 0.05 * (weights - target)", "target = 0.95 * target + 0.05 * weights")]
    ),
    "generator function": _with_state(
        "schedule", "schedule = (0.99**n for n in range(1000))", _EPSILON, "epsilon = next(schedule)"
    ),
    "iterator": _with_state(
        "scales", "scales = itertools.cycle([1, 2, 3, 4, 5, 6])", "error * seen", "error * seen / next(scales)"
    ),
    "default argument": _with_state(
        "best_so_far",
        "def best_so_far(value, seen=[]):\n    seen.append(value)\n    return max(seen)",
        '"error": error',
        '"error": error, "best": best_so_far(reward)',
    ),
    "file position": _with_state(
        "source", "source = open(__file__, 'rb')", _EPSILON, "epsilon = source.read(1)[0] / 128"
    ),
    "incomplete state_dict": Mistake(NUMPY_SCRIPT, "optimizer.velocity", [(', "velocity": self.velocity', "")]),
    "reset after the restore": Mistake(NUMPY_SCRIPT, "env", [(_LOOP, f'state["obs"] = env.reset()\n{_LOOP}')]),
    "seed after the restore": Mistake(NUMPY_SCRIPT, "env.rng", [(_LOOP, f"env.rng.seed(7)\n{_LOOP}")]),
    "first-step flag": _with_state(
        "is_first",
        "is_first = True",
        "    features = ",
        "    if is_first:\n        np.random.seed(5)\n        is_first = False\n    features = ",
    ),
    "own loop, untracked": Mistake(
        NUMPY_SCRIPT,
        "optimizer",
        [
            ("optimizer=optimizer,", ""),
            ("run.steps(200, checkpoint_every=1000):", "range(run.step, 200):\n    run.step = step"),
            ("start_time)})\n", "start_time)})\n    if step % 25 == 24:\n        run.checkpoint()\n"),
        ],
    ),
    "torch optimizer": Mistake(TORCH_SCRIPT, "optimizer", [("optimizer=optimizer, scheduler=scheduler,", "")]),
    "torch scheduler": _untracked(TORCH_SCRIPT, "scheduler"),
    "torch target net": _untracked(TORCH_SCRIPT, "target"),
    "torch tensor": _untracked(TORCH_SCRIPT, "log_scale"),
    "torch generator": _untracked(TORCH_SCRIPT, "noise"),
    "gymnasium environment": _untracked(TORCH_SCRIPT, "env"),
}

_TRACK_ALL = (NUMPY_SCRIPT[NUMPY_SCRIPT.index("run.track(") : NUMPY_SCRIPT.index(_LOOP)], "")
#: These were written after `rla check`, which was not fitted to them. Keep it so: they show how it does on new ones.
LATER_MISTAKES = {
    "excluded variable": Mistake(
        NUMPY_SCRIPT,
        "drift",
        [
            _TRACK_ALL,
            (_LOOP, f'{_LOOP}drift, visits = 0.0, helpers.visits\nrun.track_variables(exclude=["drift"])\n'),
            ("    replay.append", "    drift = 0.8 * drift + rng.normal()\n    reward += drift\n    replay.append"),
        ],
    ),
    "cached random draw": _with_state(
        "terrain",
        "import functools\n@functools.cache\ndef terrain(cell):\n    return rng.normal()",
        "    replay.append",
        "    reward += terrain(round(env.x, 1))\n    replay.append",
    ),
    "enumerate": Mistake(
        NUMPY_SCRIPT,
        "turn",
        [
            ("step in run.steps(200, checkpoint_every=1000)", "turn, step in enumerate(run.steps(200))"),
            (_EPSILON, "epsilon = 0.99 ** turn"),
        ],
    ),
    "initialised after the restore": Mistake(
        TORCH_SCRIPT, "net", [("    began = ", "    torch.nn.init.orthogonal_(net[0].weight)\n    began = ")]
    ),
    "data loader": Mistake(
        TORCH_SCRIPT,
        "shifts",
        [
            ("    began = ", "    shifts = iter(torch.utils.data.DataLoader(torch.linspace(0, 1, 500)))\n    began = "),
            ("            loss = ", "            goal += next(shifts)\n            loss = "),
        ],
    ),
}


def check(script: str, folder: Path) -> subprocess.CompletedProcess[str]:
    (folder / "helpers.py").write_text(HELPERS)
    (folder / "train.py").write_text(script)
    command = [sys.executable, "-m", "rla", "check", "--", sys.executable, "train.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def names_first(output: str, culprit: str) -> bool:
    first = re.search(r"(?m)^Not restored.*:\n(  \S.*\n(?:      .*\n)*)", output)
    return bool(first and re.search(rf"(?m)^ +{re.escape(culprit)}\b", first[1]))


def count_misses(report, mistakes: dict[str, Mistake], folder: Path) -> tuple[int, int]:
    """How many were not found, and how many not named."""
    missed = unnamed = 0
    for name, mistake in mistakes.items():
        result = check(mistake.text(), folder)
        is_found, is_named = result.returncode == 1, names_first(result.stdout, mistake.culprit)
        missed, unnamed = missed + (not is_found), unnamed + (not is_named)
        report.figure(name, f"named {mistake.culprit}" if is_found and is_named else f"\n{result.stdout}")
    return missed, unnamed


def main() -> None:
    from report import Report

    report = Report("Mistakes that rla check finds")
    names = sys.argv[1:] or [*MISTAKES, *LATER_MISTAKES]
    if unknown := set(names) - {*MISTAKES, *LATER_MISTAKES}:
        sys.exit(f"No such mistake: {', '.join(unknown)}. Choose from: {', '.join(MISTAKES | LATER_MISTAKES)}.")
    first, later = ({name: group[name] for name in names if name in group} for group in (MISTAKES, LATER_MISTAKES))
    with tempfile.TemporaryDirectory() as folder:
        scripts = {mistake.script for mistake in (first | later).values()}
        refused = sum(check(script, Path(folder)).returncode != 0 for script in scripts)
        missed, unnamed = count_misses(report, first, Path(folder))
        later_missed, later_unnamed = count_misses(report, later, Path(folder))
    report.target("right scripts that did not pass", refused, 0, f"of {len(scripts)}")
    report.target("mistakes not found", missed, 0, f"of {len(first)}")
    report.target("mistakes not named", unnamed, len(first) // 10, f"of {len(first)}")
    report.figure("later mistakes", f"{later_missed} of {len(later)} not found, {later_unnamed} not named")
    report.exit()


if __name__ == "__main__":
    main()
