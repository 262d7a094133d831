"""Counts the files of rla in which a function is called during a resume, a checkpoint and a `run.log`.

The counts say how much one must read to follow each. What runs only because a module is imported is left out.
It measures the rla that Python imports, through public API alone, so PYTHONPATH can point it at any version.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import rla

PACKAGE = Path(rla.__file__).resolve().parent

#: The first start is killed after a checkpoint and a few more rows. The second is watched.
SCRIPT = """
import json, os, signal, sys, threading, traceback
from pathlib import Path

import numpy as np
import rla

package = os.path.dirname(rla.__file__) + os.sep
script = sys._getframe()
calls, files = [], {}

def is_importing(frame):
    callers = (caller for caller, _ in traceback.walk_stack(frame) if caller is not script)
    return any(caller.f_code.co_name == "<module>" for caller in callers)

def note_call(frame, event, argument):
    path = frame.f_code.co_filename
    if event == "call" and path.startswith(package) and not is_importing(frame):
        calls.append((threading.current_thread(), path.removeprefix(package)))

def files_called(only_in=None):
    return sorted({path for thread, path in calls.copy() if only_in in (None, thread)})

weights = np.zeros(3)
threading.setprofile(note_call)
sys.setprofile(note_call)
run = rla.start("paths", {"lr": 0.1}, resume="auto")
run.track(weights=weights)
for step in run.steps(10):
    if step == 5 and run.resumed_from is not None:
        files["A resume, from rla.start to the first step"] = files_called()
    weights += 1
    calls.clear()
    run.log({"sum": float(weights.sum())})
    if step == 4:
        run.checkpoint(wait=True)
    if step == 7 and run.resumed_from is None:
        os.kill(os.getpid(), signal.SIGKILL)
    if step == 7:
        # Other threads only happen to run meanwhile.
        logged = files_called(only_in=threading.main_thread())
        calls.clear()
        run.checkpoint(wait=True)
        files["A checkpoint, with its background thread"] = files_called()
        files["One run.log"] = logged
Path("files.json").write_text(json.dumps(files))
"""


def measure() -> dict[str, list[str]]:
    """By operation, the files' paths within the package."""
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(SCRIPT)
        for expected_status in (-signal.SIGKILL, 0):
            process = subprocess.run([sys.executable, "train.py"], cwd=folder, env=environment, capture_output=True)
            if process.returncode != expected_status:
                sys.exit(f"{process.stderr.decode()}\nThe script ended with status {process.returncode}.")
        return json.loads(Path(folder, "files.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", action="store_true", help="name the files")
    args = parser.parse_args()
    print(f"{PACKAGE} has {len(list(PACKAGE.rglob('*.py')))} files")
    print(f"{'':<44}{'in all':>8}{'in run/':>9}")
    for operation, files in measure().items():
        in_run = sum(file.startswith("run/") for file in files)
        print(f"{operation:<44}{len(files):>8}{in_run:>9}")
        if args.list:
            print(*(f"    {file}" for file in files), sep="\n")


if __name__ == "__main__":
    main()
