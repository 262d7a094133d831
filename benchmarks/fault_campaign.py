"""Trains many runs on one root, through kills, a full disk, bad reads and writes, clock jumps and dying servers.

Readers watch the root and the remote throughout. Any broken promise ends the campaign with an error. The seed
fixes the draws, but not where the scheduler lets them land. Needs Linux, a C compiler and `unshare`.
"""

import argparse
import collections
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from faults import control, invariants
from faults.trial import BENCHMARKS, Trial
from faults.weather import Weather

import rla

sys.path.append(str(BENCHMARKS.parent))
from tests.sync.servers import Pyftpdlib, Sshd

TICK_SECONDS, EXIT_SECONDS = 0.02, 3


def write_config(folder: Path, server) -> Path:
    sending = {"remote_data_root": str(folder / "remote"), "interval_seconds": 0.5, "exit_seconds": EXIT_SECONDS}
    config = {"LOG_USED": ["log", "csv", "tensorboard"], "SEND_LOG_FILE": True}
    path = folder / "project" / f"{server.port}.yaml"
    path.write_text(json.dumps(config | {"REMOTE_SETTING": server.settings | sending}))
    return path


def command(*arguments: object) -> None:
    result = subprocess.run([sys.executable, "-m", "rla", *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def train(trials: list[Trial], weather: Weather, stormy_seconds: float, readers: list[subprocess.Popen]) -> None:
    calm_from = time.monotonic() + stormy_seconds
    while active := [trial for trial in trials if not trial.is_finished]:
        assert all(reader.poll() is None for reader in readers), "a reader failed"
        for trial in active:
            if trial.process is None:
                trial.start()
            trial.check_if_ended()
        time.sleep(TICK_SECONDS)
        if time.monotonic() < calm_from:
            weather.tick(TICK_SECONDS, pace=min(1, 2 * (os.cpu_count() or 1) / len(active)))
        else:
            weather.calm()
    weather.calm()


def campaign(folder: Path, args: argparse.Namespace, counts: collections.Counter[str]) -> None:
    root, remote = folder / "runs", folder / "remote"
    for path in (root / "log", remote, folder / "output", folder / "project"):
        path.mkdir(parents=True)
    control.build_shim(folder)
    with contextlib.ExitStack() as stack:
        kinds = [Pyftpdlib, Sshd] if args.is_root else [Pyftpdlib]  # sshd cannot run in a user namespace
        servers = [stack.enter_context(kind(folder / kind.__name__)) for kind in kinds]
        configs = [write_config(folder, server) for server in servers]
        trials = [Trial(seed, folder, configs[seed // 2 % len(configs)], counts) for seed in range(args.runs)]
        weather = Weather(root, trials, servers, counts, args.seed)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": BENCHMARKS}
        readers = [
            stack.enter_context(subprocess.Popen([sys.executable, "-m", "faults.reader", path], **pipes))
            for path in (root, remote)
        ]
        stack.callback(weather.calm)
        stack.callback(lambda: [reader.kill() for reader in readers])
        stack.callback(lambda: [trial.process.kill() for trial in trials if trial.process])
        train(trials, weather, args.seconds, readers)

        # A run that ended while writes failed could not bring its views up to date.
        for run in rla.runs(root):
            if trials[run.params["seed"]].ended_disturbed:
                command("repair", "--yes", "--root", root, "--date", run.record_date)
        time.sleep(EXIT_SECONDS)  # for the senders of killed trainers
        command("push", "--config", configs[0], "--root", root)
        counts["reads"] += sum(int(reader.communicate()[0]) for reader in readers)
    for place in (root, remote):
        assert sorted(run.params["seed"] for run in rla.runs(place)) == list(range(args.runs))
        for run in rla.runs(place):
            invariants.check_finished(run)
    invariants.check_secret(servers[0].password, root, remote, folder / "output")
    counts["runs identical"] += args.runs
    fields = {
        "failed writes": "failed",
        "failed reads": "read_failed",
        "short writes": "shortened",
        "stale handles": "stale",
    }
    for label, field in fields.items():
        counts[label] += sum(getattr(trial.shared, field) for trial in trials)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=600, help="the longest that faults keep coming")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--in-namespace", dest="is_root", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.is_root is None:
        is_root = os.geteuid() == 0
        unshare = ["unshare", "-m" if is_root else "-Urm"]
        os.execvp("unshare", [*unshare, sys.executable, *sys.argv, f"--in-namespace={is_root:d}"])
    folder, counts = Path(tempfile.mkdtemp(prefix="rla-faults-")), collections.Counter[str]()
    (folder / "runs").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={7 * args.runs + 8}m", "tmpfs", folder / "runs"], check=True)
    try:
        campaign(folder, args, counts)
    except BaseException:
        print(f"The runs and their output are kept in {folder}", file=sys.stderr)
        subprocess.run(["cp", "-a", folder / "runs", folder / "runs-kept"])
        raise
    finally:
        print(json.dumps(counts, indent=2, sort_keys=True))
        subprocess.run(["umount", "--lazy", folder / "runs"])
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
