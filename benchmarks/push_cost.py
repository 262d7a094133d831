"""What a push costs when little has changed: for many runs, and for one large buffer."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy
from report import Report

import rla
from rla.config import KINDS

sys.path.append(str(Path(__file__).parent.parent))
from tests.sync.proxy import Proxy
from tests.sync.servers import Sshd

#: A run that changed more recently than this is compared again by the next push.
SETTLE_SECONDS = 3
BUFFER_BYTES = 256 << 20

TRAIN = """
import numpy, rla
with rla.start("task", {"lr": 0.1, "seed": 0}, root="template") as run:
    weights = numpy.zeros(10)
    run.track(weights=weights)
    for step in run.steps(30, checkpoint_every=10):
        weights += 1
        run.log({"loss": 1 / (step + 1)})
"""


def generate(folder: Path, count: int) -> None:
    """Copies of one real run with the default settings: its logs and views, its source and three checkpoints."""
    (folder / "train.py").write_text(TRAIN)
    subprocess.run([sys.executable, "train.py"], cwd=folder, check=True, capture_output=True)
    for kind in KINDS:
        for original in (folder / "template" / kind).glob("task/*/*/*/*"):
            for index in range(count):
                copy = folder / f"runs/{kind}/task/2026/01/{1 + index % 28:02}/12-00-00-{index:06}_host_"
                copy.parent.mkdir(parents=True, exist_ok=True)
                if original.is_dir():
                    shutil.copytree(original, copy)
                else:
                    shutil.copy(original, f"{copy}.pkl")
    shutil.copytree(folder / "runs", folder / "remote")  # sooner than a push would


def command(folder: Path, *words: str) -> tuple[float, str]:
    """Seconds from the start of the process to its end, and what it printed."""
    # Compiling rla at each start would add the same to both commands, and flatter their ratio.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    arguments = [sys.executable, "-m", "rla", *words]
    start = time.perf_counter()
    done = subprocess.run(arguments, cwd=folder, env=env, check=True, capture_output=True, text=True)
    return time.perf_counter() - start, done.stdout


def configure(folder: Path, **settings: object) -> None:
    setting = {"remote_data_root": str(folder / "remote"), **settings}
    (folder / "rla_config.yaml").write_text(json.dumps({"REMOTE_SETTING": setting}))


def nothing_new(folder: Path, title: str, report: Report, rounds: int) -> float:
    """The ratio of the medians of `rla push` and `rla ls`, which take turns."""
    time.sleep(SETTLE_SECONDS)
    report.figure(f"{title}: the first comparison", f"{command(folder, 'push')[0]:.1f} s")
    command(folder, "ls")
    times = []
    for _ in range(rounds):
        listing, (push, output) = command(folder, "ls")[0], command(folder, "push")
        assert "Sent 0 bytes for 0 of" in output, output[-500:]
        times.append((listing, push))
    listing, push = map(statistics.median, zip(*times, strict=True))
    report.figure("  nothing new: rla ls, rla push", f"{listing:.2f} s, {push:.2f} s")
    return push / listing


def many_runs(folder: Path, server: Sshd, report: Report, args: argparse.Namespace) -> None:
    generate(folder, args.runs)
    configure(folder)
    ratio = nothing_new(folder, f"{args.runs:,} runs to a folder", report, args.rounds)
    report.target("  push / ls", ratio, at_most=3)


def many_runs_over_sftp(folder: Path, server: Sshd, report: Report, args: argparse.Namespace) -> None:
    generate(folder, args.sftp_runs)
    configure(folder, **server.settings)
    ratio = nothing_new(folder, f"{args.sftp_runs:,} runs over SFTP", report, args.rounds)
    report.figure("  push / ls", f"{ratio:.2f} x")


def changed_buffer(folder: Path, server: Sshd, report: Report, args: argparse.Namespace) -> None:
    generator = numpy.random.default_rng(0)
    buffer, changed = generator.integers(256, size=BUFFER_BYTES, dtype=numpy.uint8), BUFFER_BYTES // 100
    with (
        Proxy(server.port) as proxy,
        rla.start("task", root=folder / "runs", config={"LOG_USED": ["csv"]}, incremental=True) as run,
    ):
        server.trust(proxy.port)
        configure(folder, **server.settings | {"port": proxy.port})
        run.track(buffer=buffer)
        sent = []
        for step in range(2):
            # One stretch, as a replay buffer is filled.
            buffer[step * changed : (step + 1) * changed] = generator.integers(256, size=changed)
            run.log({"loss": 1}, step=step)
            run.checkpoint(wait=True)
            proxy.bytes = 0
            command(folder, "push")
            sent.append(proxy.bytes)
    assert numpy.array_equal(rla.runs(folder / "remote")[0].load_checkpoint()[1]["buffer"], buffer)
    report.figure(
        "256 MiB buffer, on the wire: all, then 1% changed", f"{sent[0] / 1e6:.1f} MB, {sent[1] / 1e6:.2f} MB"
    )
    report.target("  bytes sent / bytes changed", sent[1] / changed, at_most=2)


def main() -> None:
    parts = {part.__name__: part for part in (many_runs, many_runs_over_sftp, changed_buffer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--runs", type=int, default=10_000, help="each takes 0.3 MB on disk")
    parser.add_argument("--sftp-runs", type=int, default=2_000, help="fewer, as their first comparison is slow")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    report = Report("Pushing what changed")
    for name in args.parts or parts:
        with tempfile.TemporaryDirectory() as folder, Sshd(Path(folder, "server")) as server:
            parts[name](Path(folder), server, report, args)
    report.exit()


if __name__ == "__main__":
    main()
