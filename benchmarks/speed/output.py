"""What output.log costs, against the same script with CAPTURE_OUTPUT off. stdout is a file, as under Slurm."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from report import Report

from speed.loggers import VIEWS

_ROUNDS = 11
_START = f"""
import json, sys, time, rla
config, clock, seconds = {{"LOG_USED": {VIEWS}, "CAPTURE_OUTPUT": sys.argv[1]}}, time.perf_counter, {{}}
"""
_SCRIPTS = {
    "runs": """
began = clock()
with rla.start("first", config=config):
    seconds["the first rla.start"] = clock() - began
""",
    "prints": """
with rla.start("prints", config=config):
    time.sleep(0.2)  # until the relay is up
    for name, flush in (("a print", False), ("a print with flush=True", True)):
        began = clock()
        for step in range(50_000):
            print("step", step, "episode return 123.456 value loss 0.001234 entropy 1.234", flush=flush)
        seconds[name] = (clock() - began) / 50_000
began = clock()
for _ in range(10):
    rla.start("later", config=config).finish()
seconds["a later run, from start to end"] = (clock() - began) / 10
""",
}
_END = "json.dump(seconds, open('seconds.json', 'w'))"


def _seconds(script: str, capture: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, Path(folder, "out").open("wb") as out:
        began = time.perf_counter()
        command = [sys.executable, "-c", _START + _SCRIPTS[script] + _END, str(capture)]
        subprocess.run(command, cwd=folder, stdout=out, env=os.environ | {"PYTHONUNBUFFERED": ""}, check=True)
        whole = {"a process with one empty run": time.perf_counter() - began} if script == "runs" else {}
        return json.loads(Path(folder, "seconds.json").read_text()) | whole


def measure(report: Report) -> None:
    """The best of several rounds, in which the two take turns."""
    for script in _SCRIPTS:
        rounds = [[_seconds(script, capture) for capture in (False, True)] for _ in range(_ROUNDS)]
        for name in rounds[0][0]:
            off, on = (min(pair[side][name] for pair in rounds) for side in (0, 1))
            report.figure(f"output.log: {name}", f"{on / off:.2f} x  ({off * 1e6:,.1f} to {on * 1e6:,.1f} us)")
