"""SIGKILLs torch training on a GPU at random instants, restarts it with the same command, and checks that each run ends
with the history, weights, optimizer, scaler, generator and replay buffer of an uninterrupted one, without a warning.

Half of the jobs train in float16 with a GradScaler, and half in bfloat16. Kills are aimed as in simulator_kills.py.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from kills.forks import ForkServer
from simulator_kills import AIMS, SCRIPTS, Pace, Trial, Workload

import rla

PRECISIONS = ("float16", "bfloat16")
COMPARED = ("net", "target", "optimizer", "scaler", "sampler", "replay", "observation")
#: None of them starts CUDA, which a fork could not use.
IMPORTS = ["torch._dynamo", "rla.run.starting"]


def job(reference: Trial, kills: int, seed: str, folder: Path) -> collections.Counter[str]:
    expected, pace, rng = reference.outcome(), Pace(reference), random.Random(seed)
    counts: collections.Counter[str] = collections.Counter()
    with contextlib.closing(ForkServer(IMPORTS)) as server:
        while counts["kills"] < kills:
            trial = Trial(reference.workload, folder / f"trial-{seed}-{counts['runs identical']}")
            while counts["kills"] < kills:
                place = trial.kill_once(server, AIMS[(counts["kills"] + 1) % len(AIMS)], rng, pace)
                if place is None:
                    break
                counts.update({"kills": 1, f"kills {place}": 1})
            trial.finish(server)
            assert trial.outcome() == expected, f"{trial.root} differs from {reference.root}"
            counts.update({"runs identical": 1, "resumes": len(rla.runs(trial.root)[0].resumes)})
            shutil.rmtree(trial.root)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="in all, shared among the jobs")
    parser.add_argument("--jobs", type=int, default=2, help="runs side by side")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--megabytes", type=int, default=512, help="of the replay buffer")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    folder = Path(tempfile.mkdtemp(prefix="rla-kills-"))
    references = []
    for precision in PRECISIONS:
        arguments = f"{args.device} {precision} {args.steps} {args.megabytes}"
        references.append(Trial(Workload(SCRIPTS / "accelerated.py", arguments, COMPARED), folder / precision))
    with ProcessPoolExecutor(args.jobs) as pool:
        list(pool.map(Trial.run_plainly, references))
        jobs = []
        for number in range(args.jobs):
            reference, kills = references[number % len(references)], len(range(number, args.kills, args.jobs))
            jobs.append(pool.submit(job, reference, kills, f"{args.seed}-{number}", folder))
        counts = sum((started.result() for started in jobs), collections.Counter())
    shutil.rmtree(folder)
    print(json.dumps(counts, indent=2, sort_keys=True))


if __name__ == "__main__":
    main()
