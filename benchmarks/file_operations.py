"""What one trial of a sweep asks of its file system: system calls and bytes under the data root, counted by strace.

The traced process is the one that a Slurm job runs. Slurm itself is not needed.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from report import Report

from rla.store.liveness import HEARTBEAT_SECONDS

ROWS, CHECKPOINTS, BEATS = 1000, 10, 6
SOURCE_FILES, SOURCE_BYTES = 20, 5000

KINDS = {
    "change": r"(mkdir|rename|unlink|rmdir|symlink|link|f?chmod|utimens|f?truncate)(at2?)?",
    "lookup": r"open(at)?|getdents64|l?stat|newfstatat|statx|f?access(at2?)?|readlink(at)?|chdir",
    "read": r"p?read(64)?",
    "write": r"p?write(64|v)?",
    "fsync": r"f(data)?sync",
}
COLUMNS = (*KINDS, "bytes")

# Looking for a file that does not exist leaves the name of the next phase in the trace.
PHASE = """
import os, time
def phase(name):
    os.path.exists(f"/phase/{name}")
"""
TRAINING = f"""{PHASE}
import random
import rla
from rla.sweep.folder import Sweep
from rla.sweep.status import Watcher

def log():
    run.log({{f"metric/{{index}}": random.random() for index in range(20)}})

def save():
    run.step += 1
    run.checkpoint(wait=True)

with rla.start("task", {{"seed": 0}}, config=CONFIG) as run:
    run.track(state={{}})
    log()
    phase("warm-up")
    for _ in range(3):
        save()
    time.sleep({HEARTBEAT_SECONDS * 1.2})
    phase("idle")
    time.sleep({BEATS * HEARTBEAT_SECONDS})
    phase("slow rows")
    for _ in range({int(BEATS * HEARTBEAT_SECONDS)}):
        log()
        time.sleep(1)
    phase("fast rows")
    for _ in range({ROWS}):
        log()
    phase("checkpoints")
    for _ in range({CHECKPOINTS}):
        save()
    phase("pause")
    sweep = Sweep(run.log_dir.parents[5], "s")
    watcher = Watcher(sweep, sweep.trials())
    phase("status")
    watcher.look()
    phase("end")
"""
JOB = f"""{PHASE}
import sys
from rla.config import load_config
from rla.sweep import launcher
from rla.sweep.backends.slurm_job import run_job
from rla.sweep.settings import Settings
from rla.sweep.space import trials_of

settings = Settings("s", [sys.executable, "train.py"], seeds=["0"])
trials = trials_of(settings)
launch = launcher.prepare(settings, load_config(None), trials, new_source=False)
(job,) = launcher.due_jobs(launch, trials)
phase("start")
run_job(launch, job)
"""
SHORT = 'import rla\nwith rla.start("task", {"seed": 0}) as run:\n    run.log({"x": 1})\n'


def trace(project: Path, script: str, source_files: int) -> defaultdict[str, Counter[str]]:
    """By phase, the calls of each kind and the bytes written."""
    project.mkdir()
    (project / "train.py").write_text(script)
    for index in range(source_files - 1):
        (project / f"module_{index}.py").write_text("#" * SOURCE_BYTES)
    log = project.with_suffix(".trace")
    # With a status filter, a call is printed whole even if another thread's came in between.
    options = ["-f", "-y", "-s0", "-e", "trace=%file,%desc", "-e", "status=successful,failed", "-o", log]
    environment = os.environ | {"SLURM_JOB_ID": "1"}
    subprocess.run(["strace", *options, sys.executable, "-c", JOB], cwd=project, env=environment, check=True)
    counts, phase = defaultdict[str, Counter[str]](Counter), "launch"
    for call, arguments, result in re.findall(r"(?m)^\d+ +(\w+)\((.*)\) += (-?\d+)", log.read_text()):
        # An absolute path has nothing to do with the working directory, and an open file needs no lookup.
        arguments = re.sub(r'AT_FDCWD<[^>]*>, (?="/)|.*AT_EMPTY_PATH', "", arguments)
        if named := re.search(r'"/phase/([^"]*)', arguments):
            phase = named[1]
        elif str(project / "runs") in arguments:
            for kind, pattern in KINDS.items():
                if re.fullmatch(pattern, call):
                    counts[phase]["change" if "O_CREAT" in arguments else kind] += 1
            counts[phase]["bytes"] += int(result) if re.fullmatch(KINDS["write"], call) else 0
    return counts


def show(report: Report, name: str, counts: Mapping[str, float], per: float = 1) -> None:
    report.figure(name, "".join(f"{counts[kind] / per:>12,.{1 if per > 1 else 0}f}" for kind in COLUMNS))


def stored(project: Path) -> tuple[int, int, int]:
    """Files, folders and bytes that grow with the number of trials."""
    root = project / "runs"
    tops = [*root.glob("*/task/*/*/*/*"), *root.glob("sweeps/s/trials/*")]
    entries = [entry for top in tops for entry in (top, *top.rglob("*"))]
    files = [entry for entry in entries if entry.is_file()]
    return len(files), len(entries) - len(files), sum(file.stat().st_size for file in files)


def show_long_run(report: Report, views: str, counts: defaultdict[str, Counter[str]]) -> None:
    seconds = BEATS * HEARTBEAT_SECONDS
    report.figure(f"With {views}", "")
    show(report, "  A minute without rows", counts["idle"], seconds / 60)
    show(report, "  A minute with a row of 20 floats each second", counts["slow rows"], seconds / 60)
    show(report, "  A row of 20 floats, in a burst", counts["fast rows"], ROWS)
    show(report, "  A checkpoint of nothing, and pruning one", counts["checkpoints"], CHECKPOINTS)
    show(report, "  A look by `rla sweep status`", counts["status"])
    rates = {
        kind: counts["slow rows"][kind] / seconds + counts["checkpoints"][kind] / CHECKPOINTS / 600 for kind in COLUMNS
    }
    show(report, "  A second of 10,000 such runs, saving every 10 min", rates, 1 / 10_000)


if __name__ == "__main__":
    if not shutil.which("strace"):
        sys.exit("This benchmark needs strace.")
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor() as pool:
        folder = Path(temporary).resolve()
        small = pool.submit(trace, folder / "small", SHORT, 1)
        large = pool.submit(trace, folder / "large", SHORT, 1 + SOURCE_FILES)
        full = pool.submit(trace, folder / "full", f"CONFIG = None{TRAINING}", 1)
        lean = pool.submit(trace, folder / "lean", f"CONFIG = {{'LOG_USED': ['log']}}{TRAINING}", 1)
        report = Report("File operations of one trial")
        report.figure("", "".join(f"{kind:>12}" for kind in COLUMNS))
        show(report, "Start and end, with one source file", start := small.result()["start"])
        show(
            report, f"Each further source file of {SOURCE_BYTES:,} bytes", large.result()["start"] - start, SOURCE_FILES
        )
        show_long_run(report, "every view", full.result())
        show_long_run(report, "LOG_USED: [log]", lean.result())
        for name, project in (
            ("one row", "small"),
            ("three checkpoints, every view", "full"),
            ("LOG_USED: [log]", "lean"),
        ):
            report.figure(
                f"Stored, with {name}", "{:,} files, {:,} folders, {:,} bytes".format(*stored(folder / project))
            )
