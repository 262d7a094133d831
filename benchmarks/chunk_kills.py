"""SIGKILLs a script whose buffers are stored in chunks, while it prunes and while `rla push` is run and killed.

After each kill of either, every checkpoint on that side must hold its step's state, and the newest must be no older
than before. Each run must end as an uninterrupted one, on the remote too, and so must a copy pulled half-way.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kills.buffers import checksum
from kills.forks import ForkServer
from simulator_kills import AIMS, PATIENCE_SECONDS, SCRIPTS, Pace, Trial, Workload

import rla

WORKLOAD = Workload(SCRIPTS / "buffers.py", "240", ("ring", "frames", "grown", "zeros", "weights", "recent"))
IMPORTS = ["torch", "rla.run.starting", "rla.cli.sync"]


class Root:
    """Remembers how far its one run had got."""

    def __init__(self, path: Path, checksums: list[int]) -> None:
        self.path, self._checksums = path, checksums
        self.newest = -1

    def check(self) -> int:
        """Returns how many checkpoints it loaded."""
        runs = rla.runs(self.path) if self.path.exists() else []
        steps = [step for run in runs for step in run.checkpoints()]
        assert len(runs) <= 1 and max(steps, default=-1) >= self.newest, f"{self.path} has lost step {self.newest}"
        self.newest = max(steps, default=-1)
        for step in steps:
            assert checksum(runs[0].load_checkpoint(step)[1]) == self._checksums[step], f"{runs[0]} at {step} is wrong"
        for run in runs:
            logged = list(run.metrics().get("checksum", []))
            assert logged == self._checksums[: len(logged)] and len(logged) > self.newest, f"{run} has wrong rows"
        return len(steps)

    def check_finished(self) -> None:
        self.check()
        (run,) = rla.runs(self.path)
        receipts = [json.loads(path.read_bytes()) for path in run.checkpoint_dir.glob("*.rla.json")]
        needed = {name for receipt in receipts for name in receipt["packs"]}
        assert (run.status, self.newest) == ("finished", len(self._checksums) - 1), f"{run} is not finished"
        assert needed == set(os.listdir(run.checkpoint_dir / "chunks")), f"{run} has packs that nothing needs"


class Syncer:
    """Runs `rla push` and `rla pull` for one trial."""

    def __init__(self, server: ForkServer, trial: Trial, checksums: list[int]) -> None:
        self._server, self._trial = server, trial
        self._folder = trial.folder.with_name(f"{trial.folder.name}-sync")
        self._folder.mkdir()
        self.remote = Root(self._folder / "remote", checksums)
        self.remote.path.mkdir()
        (self._folder / "rla_config.yaml").write_text(f"REMOTE_SETTING: {{remote_data_root: {self.remote.path}}}")
        (self._folder / "command.py").write_text("from rla.cli import main\nmain()\n")
        self.counts: collections.Counter[str] = collections.Counter()
        self.enough = threading.Event()

    def run(self, command: str, root: Path, seconds: float | None = None) -> bool:
        """Whether it was killed, after so many seconds."""
        output = self._folder / "output.txt"
        self._server.start(["command.py", command, "--root", str(root)], self._folder, output)
        self._server.wait(seconds or PATIENCE_SECONDS)
        self._server.kill()
        status = self._server.wait()
        assert status == 0 or (seconds and status == -signal.SIGKILL), f"rla {command}: {output.read_text()}"
        return bool(status)

    def keep_pushing(self, rng: random.Random, pulled_to: Path) -> None:
        usual = 0.1
        while not self.enough.wait(0.01):
            if not self._trial.root.exists() or not rla.runs(self._trial.root):
                continue
            began = time.monotonic()
            if self.run("push", self._trial.root, rng.uniform(0.2, 1.5) * usual):
                self.counts["pushes killed"] += 1
                usual *= 1.1
            else:
                self.counts["pushes finished"] += 1
                usual = time.monotonic() - began
            self.counts["checkpoints checked on the remote"] += self.remote.check()
            if self.remote.newest > int(WORKLOAD.arguments) / 3 and not pulled_to.exists():
                self.run("pull", pulled_to)


def campaign(kills: int, servers: list[ForkServer], rng: random.Random, folder: Path) -> collections.Counter[str]:
    reference = Trial(WORKLOAD, folder / "reference")
    reference.run_plainly()
    expected, pace = reference.outcome(), Pace(reference)
    checksums = list(rla.runs(reference.root)[0].metrics()["checksum"])
    counts: collections.Counter[str] = collections.Counter()
    while counts["kills"] < kills:
        trial, copy = (Trial(WORKLOAD, folder / f"{name}-{counts['runs identical']}") for name in ("trial", "copy"))
        local, syncer = Root(trial.root, checksums), Syncer(servers[1], trial, checksums)
        with ThreadPoolExecutor() as pool:
            pushing = pool.submit(syncer.keep_pushing, random.Random(rng.random()), copy.root)
            try:
                while counts["kills"] < kills and not pushing.done():
                    place = trial.kill_once(servers[0], AIMS[(counts["kills"] + 1) % len(AIMS)], rng, pace)
                    if place is None:
                        break
                    counts.update({"kills": 1, f"kills {place}": 1, "checkpoints checked": local.check()})
                trial.finish(servers[0])
            finally:
                syncer.enough.set()
            pushing.result()
        syncer.run("push", trial.root)
        local.check_finished()
        syncer.remote.check_finished()
        assert trial.outcome() == expected, f"{trial.root} differs from an uninterrupted run"
        counts.update({"runs identical": 1, "resumes": len(rla.runs(trial.root)[0].resumes)} | syncer.counts)
        if copy.root.exists():
            copy.finish(servers[1])
            assert copy.outcome() == expected, f"{copy.root} differs from an uninterrupted run"
            counts["pulled copies identical"] += 1
        for root in (trial.root, copy.root, syncer.remote.path):
            shutil.rmtree(root, ignore_errors=True)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="of the training script")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    folder = Path(tempfile.mkdtemp(prefix="rla-kills-"))
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(contextlib.closing(ForkServer(IMPORTS))) for _ in range(2)]
        try:
            counts = campaign(args.kills, servers, random.Random(args.seed), folder)
        except BaseException:
            print(f"The runs are kept in {folder}", file=sys.stderr)
            raise
    shutil.rmtree(folder)
    print(json.dumps(counts, indent=2, sort_keys=True))


if __name__ == "__main__":
    main()
