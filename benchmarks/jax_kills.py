"""SIGKILLs examples/jax_ppo.py at random instants, restarts it with the same command, and checks that each of its runs
ends with the record, CSV, TensorBoard events and state of an uninterrupted one, with no warning and no stray run.

Kills are aimed at each part of a start's life in turn, with a random delay. What the disk shows afterwards is what gets
counted. JAX uses a GPU if it finds one. Other arguments go to the example, as in `--seeds 4 --chunks 10`.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import shutil
import signal
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
from kill_campaign import EXAMPLES, leaves
from kills.forks import ForkServer
from simulator_kills import Trial, Workload, wait_for
from tensorboard.backend.event_processing.event_accumulator import STORE_EVERYTHING_SIZE_GUIDANCE, EventAccumulator

import rla

#: Not gymnax, which starts JAX's threads. A fork would lack them.
IMPORTS = ["flax.linen", "flax.training.train_state", "gymnasium", "seaborn", "rla.run.starting"]
#: Those of one trial, in order.
AIMS = ("opening", "start-up", "logging", "saving", "opening", "training", "saving", "logging", "ending", "ending")
RUNS, BATCH = "log/jax-ppo/[0-9]*/*/*/[0-9]*", "jax-ppo/rla-batch/*/*/*/[0-9]*"


class BatchTrial(Trial):
    """One batch, through all its kills."""

    def aim_and_kill(self, server: ForkServer, aim: str, rng: random.Random, pace: "Pace") -> str | None:
        """Where the kill landed, or None if the batch was finished first."""
        attempts, began = self.attempts(), time.time()
        self.start(server)
        if aim == "start-up":
            server.wait(rng.uniform(0, pace.start_up))
        elif aim == "opening":
            wait_for(lambda: self.attempts() > attempts, server, 0.002)
            server.wait(rng.uniform(0, pace.opening))
        elif aim == "ending":
            wait_for(lambda: "The figure is" in self.output.read_text(), server, 0.002)
            server.wait(rng.uniform(0, pace.ending))
        else:
            wait_for(lambda: self.has_logged_since(began), server, 0.002)
            server.wait(rng.uniform(0, pace.stretch))
            if aim == "logging":
                now = time.time()
                wait_for(lambda: self.has_logged_since(now), server, 0.002)
                server.wait(rng.uniform(0, pace.logging))
            elif aim == "saving":
                wait_for(self.is_saving, server, 0.001)
                server.wait(rng.expovariate(1 / pace.logging))
        server.kill()
        status = server.wait()
        self.check(status)
        if status != -signal.SIGKILL or self.is_finished():
            return None
        return self.place(began)

    def place(self, began: float) -> str:
        if "The figure is" in self.output.read_text():
            return "while ending"
        if not self.has_logged_since(began):
            manifests = list(self.root.glob(f"{RUNS}/run.json"))
            is_any_hidden = any(self.root.glob("log/jax-ppo/[0-9]*/*/*/.*"))
            if manifests and not is_any_hidden and all(manifest.stat().st_mtime > began for manifest in manifests):
                return "while restoring or compiling"
            has_opened = any(file.stat().st_mtime > began for file in self.root.glob(f"log/{BATCH}/run.json"))
            return "while creating or reopening the runs" if has_opened else "while starting"
        if len({last_row(record).get("time-step") for record in self.records()}) > 1:
            return "while logging"
        return "while saving" if self.is_saving() else "while training"

    def attempts(self) -> int:
        return sum(1 for pattern in (BATCH, f"{BATCH}/attempts/*") for _ in self.root.glob(f"log/{pattern}"))

    def records(self) -> list[Path]:
        return [folder / "metrics.jsonl" for folder in sorted(self.root.glob(RUNS))]

    def has_logged_since(self, moment: float) -> bool:
        rows = map(last_row, self.records()[:1])
        return any("episode/return" in row and row["timestamp"] > moment for row in rows)

    def is_saving(self) -> bool:
        return any(self.root.glob(f"checkpoint/{BATCH}/.[sc]*-*"))

    def is_finished(self) -> bool:
        """The batch has the last word, and a start after that would make new runs."""
        manifests = self.root.glob(f"log/{BATCH}/run.json")
        return any(json.loads(manifest.read_bytes())["status"] == "finished" for manifest in manifests)

    def outcome(self) -> dict[str, Any]:  # type: ignore[override]
        runs = rla.runs(self.root)
        step, state = runs[0].load_checkpoint()
        found: dict[str, Any] = {"the last checkpoint": step, **dict(leaves(state["state"], "state"))}
        # Hidden folders count too.
        found["the number of run folders"] = sum(path.is_dir() for path in self.root.glob("log/jax-ppo/[0-9]*/*/*/*"))
        found["the number of batches"] = len(list(self.root.glob(f"log/{BATCH}")))
        found["the number of figures"] = len(list(self.root.glob(f"results/{BATCH}/*.png")))
        for run in runs:
            name = f"lr={run.params['lr']} seed={run.params['seed']}"
            board = EventAccumulator(str(run.log_dir / "tb/events"), STORE_EVERYTHING_SIZE_GUIDANCE).Reload()
            scalars = {tag: [(at.step, at.value) for at in board.Scalars(tag)] for tag in board.Tags()["scalars"]}
            table = pd.read_csv(run.log_dir / "progress.csv", dtype=str)
            assert scalars and len(table), f"{run.log_dir} has an empty view"
            found[f"{name}: status"] = run.status
            found[f"{name}: summary"] = run.summary
            found[f"{name}: record"] = run.metrics().drop(columns="timestamp").to_csv()
            found[f"{name}: CSV"] = table.drop(columns="timestamp", errors="ignore").to_csv()
            found[f"{name}: TensorBoard"] = scalars
        return found


def last_row(record: Path) -> dict[str, Any]:
    """Empty if there is none, or it is torn."""
    with contextlib.suppress(FileNotFoundError, IndexError, ValueError):
        return json.loads(record.read_bytes()[-1000:].splitlines()[-1])
    return {}


class Pace:
    """Seconds, as the uninterrupted batch took them, so that kills spread alike on a slow machine and a fast one."""

    def __init__(self, reference: BatchTrial) -> None:
        def written(pattern: str) -> list[float]:
            return [path.stat().st_mtime for path in reference.root.glob(pattern)]

        runs = rla.runs(reference.root)
        rows = [run.metrics()["timestamp"] for run in runs]
        first, last = min(rows, key=min), max(rows, key=max)
        opened = min(written(f"log/{BATCH}/members.json"))
        # Without the compilation, which later starts find in the cache.
        self.start_up = min(first.min() - opened, 8.0)
        # The margin is for the batch's own start, before its members'.
        self.opening = 0.1 + 2 * (max(written(f"{RUNS}/log.txt")) - opened)
        #: The longest that a start trains before its kill.
        self.stretch = (first.max() - first.min()) / 5
        self.logging = max(last.max() - first.max(), 0.002)
        self.ending = max(written(f"log/{BATCH}/run.json")) - max(written(f"results/{BATCH}/*.png"))


def job(reference: BatchTrial, kills: int, seed: str, folder: Path) -> collections.Counter[str]:
    expected, pace, rng = reference.outcome(), Pace(reference), random.Random(seed)
    counts: collections.Counter[str] = collections.Counter()
    with contextlib.closing(ForkServer(IMPORTS)) as server:
        while counts["kills"] < kills:
            trial = BatchTrial(reference.workload, folder / f"trial-{seed}-{counts['batches identical']}")
            for number in sorted(rng.sample(range(len(AIMS)), min(len(AIMS), kills - counts["kills"]))):
                place = trial.aim_and_kill(server, AIMS[number], rng, pace)
                if place is None:
                    break
                counts.update({"kills": 1, f"kills {place}": 1})
            trial.finish(server)
            found, runs = trial.outcome(), rla.runs(trial.root)
            differing = [name for name in expected | found if found.get(name) != expected.get(name)]
            assert not differing, f"{trial.root} differs from {reference.root} in {differing[:10]}"
            counts.update({"batches identical": 1, "runs identical": len(runs), "resumes": len(runs[0].resumes)})
            shutil.rmtree(trial.root)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=100, help="in all, shared among the jobs")
    parser.add_argument("--jobs", type=int, default=1, help="trials side by side")
    parser.add_argument("--seed", type=int, default=0)
    args, for_example = parser.parse_known_args()
    folder = Path(tempfile.mkdtemp(prefix="rla-kills-"))
    os.environ |= {
        "PYTHONUNBUFFERED": "1",
        "JAX_COMPILATION_CACHE_DIR": str(folder / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        # On a GPU, the jobs share its memory, and XLA must choose kernels that repeat themselves.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true",
    }
    reference = BatchTrial(Workload(EXAMPLES / "jax_ppo.py", " ".join(for_example), ()), folder / "reference")
    reference.run_plainly()
    with ProcessPoolExecutor(args.jobs) as pool:
        shares = [len(range(number, args.kills, args.jobs)) for number in range(args.jobs)]
        jobs = [pool.submit(job, reference, kills, f"{args.seed}-{n}", folder) for n, kills in enumerate(shares)]
        counts = sum((started.result() for started in jobs), collections.Counter())
    shutil.rmtree(folder)
    print(json.dumps(counts, indent=2, sort_keys=True))


if __name__ == "__main__":
    main()
