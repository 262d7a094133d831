"""Fails each open, read, listing and stat call of some short pieces of work in turn, and checks that nothing is lost.

Each fault gets a forked process and a fresh copy of the files. Work that a fault ends is then started again, and must
finish. Needs Linux and a C compiler.
"""

import argparse
import collections
import contextlib
import gc
import io
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from faults import control
from faults.scenarios import SCENARIOS, Scenario, calmly, command, in_child, train, write_sync_config

from rla.store import reader
from rla.sweep import driver

Counts = collections.Counter[str]


def disturb(scenario: Scenario, template: Path, shared: control.Control, fault: tuple[int, int, int]) -> str:
    """Returns what ended the work, if anything did."""
    shutil.rmtree(scenario.folder.parent)
    shutil.copytree(template, scenario.folder, symlinks=True)

    def work() -> None:
        shared.fail_read(*fault)
        try:
            scenario.work()
        finally:
            shared.read_error = 0

    return in_child(work)


def try_scenario(name: str, folder: Path, shared: control.Control, args: argparse.Namespace) -> Counts:
    scenario, template = SCENARIOS[name](folder / "work" / "files"), folder / f"template-{name}"
    shutil.rmtree(scenario.folder.parent, ignore_errors=True)
    scenario.folder.mkdir(parents=True)
    scenario.prepare()
    shutil.copytree(scenario.folder, template, symlinks=True)
    shared.read_calls = 0
    ending = disturb(scenario, template, shared, (0, control.READ_ERRORS["EIO"], 0))
    assert not ending, ending
    scenario.check()
    scenario.check_done()

    counts = Counts(calls=shared.read_calls)
    # Every call meets every duration before any meets a second error.
    places = list(itertools.product(range(1, shared.read_calls + 1), control.DURATIONS))
    random.Random(args.seed).shuffle(places)
    errors = list(control.READ_ERRORS)
    faults = [
        (number, errors[(index + turn) % len(errors)], duration)
        for turn in range(len(errors))
        for index, (number, duration) in enumerate(places)
    ]
    deadline = time.monotonic() + args.seconds
    for number, error, duration in faults[: args.faults or len(places)]:
        if time.monotonic() > deadline:
            break
        ending = disturb(scenario, template, shared, (number, control.READ_ERRORS[error], control.DURATIONS[duration]))
        call = control.CALLS.get(shared.read_kind)
        label = f"{name}: call {number} ({call}) fails with {error}, {duration}"
        try:
            scenario.check()
            if not scenario.is_done():
                calmly(scenario.work)
                scenario.check()
            scenario.check_done()
        except Exception as broken:
            counts["broken promises"] += 1
            print(f"{label}: {broken!r}\n{ending}", file=sys.stderr)
        if call:
            counts.update(["faults", call, error, duration])
        if ending:
            counts[f"ended, {duration}"] += 1
        if ending and args.verbose:
            print(f"{label}: ended by {ending}", file=sys.stderr)
    return counts


def campaign(folder: Path, args: argparse.Namespace) -> int:
    shared = control.attach(folder / "control")
    # As many tries as in life, without the waits.
    reader.RETRY_WAITS = (0.0,) * len(reader.RETRY_WAITS)
    driver.POLL_SECONDS = 0
    # Once here, so that no forked process has anything left to import.
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        train(folder / "warm-up")
        command("push", "--config", write_sync_config(folder / "warm-up-remote"), "--root", folder / "warm-up")
    gc.freeze()
    results = {name: try_scenario(name, folder, shared, args) for name in args.only or SCENARIOS}
    results["all"] = sum(results.values(), Counts())
    print(json.dumps(results, indent=2, sort_keys=True))
    return int(results["all"]["broken promises"] > 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS)
    parser.add_argument("--faults", type=int, help="for each scenario; by default one for each call and duration")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="the longest that each scenario gets")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="show each error that ended a piece of work")
    args = parser.parse_args()
    if "FAULT_CONTROL" in os.environ:
        return campaign(Path(os.environ["FAULT_CONTROL"]).parent, args)
    # In memory, where fsync costs nothing.
    with tempfile.TemporaryDirectory(prefix="rla-reads-", dir="/dev/shm") as name:
        folder = Path(name)
        control.attach(folder / "control")
        (folder / "project").mkdir()
        # As a script of its own project, so that each snapshot is of one file.
        (folder / "project" / "main.py").write_text("import read_faults\n\nraise SystemExit(read_faults.main())\n")
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path[1:]]),
            "LD_PRELOAD": str(control.build_shim(folder)),
            "FAULT_ROOT": str(folder / "work" / "files"),
            "FAULT_CONTROL": str(folder / "control"),
            "FAULT_SEED": "0",
        }
        return subprocess.run(
            [sys.executable, "main.py", *sys.argv[1:]], cwd=folder / "project", env=environment
        ).returncode


if __name__ == "__main__":
    sys.exit(main())
