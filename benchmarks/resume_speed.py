"""What a resume costs, against the time that it took to log the run's rows.

A process logs the rows and is killed. Each further process resumes the run, logs a row while it sets up, trains past
a checkpoint and is killed too, except the last, which finishes. Its time counts from `rla.start` to its end, so work
that a resume put off would count as well. CSV, JSON and TensorBoard are on.

A resume reads the record and the views once, for their checksums. So the resumes take turns: one finds those files in
the page cache, as after a crash, and the next reads them from the disk, as on another machine. This needs Linux.
"""

import argparse
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from report import Report

import rla

#: The steps that each resume adds, and how many a kill loses.
ADDED, LOST = 100, 50
CHECKPOINTS = 10
AT_MOST_PERCENT = 2


def train(root: str, rows: int, keys: int, resumes: int, attempt: int) -> None:
    """Prints the seconds that it took."""
    rng = random.Random(attempt)
    values = [{f"train/metric_{index}": rng.random() for index in range(keys)} for _ in range(1000)]
    saved_at = rows + attempt * ADDED
    began = time.perf_counter()
    run = rla.start("benchmark", root=root, resume="auto", config={"LOG_USED": ["csv", "json", "tensorboard"]})
    run.track(rng=rng)
    run.log({"set_up": 1})
    for step in run.steps(rows + resumes * ADDED + LOST + 1, checkpoint_every=max(rows // CHECKPOINTS, 1)):
        run.log(values[step % len(values)])
        if step == saved_at:
            run.checkpoint(wait=True)
        if step == saved_at + LOST and attempt < resumes:
            print(time.perf_counter() - began, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
    run.finish()
    print(time.perf_counter() - began)


def seconds_of_attempt(root: str, attempt: int) -> float:
    command = [sys.executable, os.path.abspath(__file__), *sys.argv[1:], "--attempt", str(attempt)]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if not result.stdout:
        sys.exit(result.stderr)
    return float(result.stdout)


def set_page_cache(root: str, is_warm: bool) -> None:
    for path in filter(Path.is_file, Path(root).rglob("*")):
        with path.open("rb", buffering=0) as file:
            if is_warm:
                while file.read(1 << 20):
                    pass
            else:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def check_views(root: str, expected: int) -> None:
    """A fast resume counts for nothing if it loses rows or repeats them."""
    (run,) = rla.runs(Path(root, "runs"))
    counts = {"summary": run.summary["train/metric_0"]["count"]}
    for name, other_lines in (("progress.csv", 2), ("progress.json", 1)):
        with (run.log_dir / name).open("rb") as view:
            counts[name] = sum(1 for _ in view) - other_lines
    if set(counts.values()) != {expected}:
        sys.exit(f"The run should have {expected:,} rows, and has {counts}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--keys", type=int, default=20, help="floats per row")
    parser.add_argument("--resumes", type=int, default=6, help="at least 2")
    parser.add_argument("--attempt", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.attempt is not None:
        train("runs", options.rows, options.keys, options.resumes, options.attempt)
        return
    resumes: dict[str, list[float]] = {"the page cache": [], "the disk": []}
    with tempfile.TemporaryDirectory() as root:
        logging = seconds_of_attempt(root, 0)
        for attempt, source in zip(range(1, options.resumes + 1), itertools.cycle(resumes)):
            set_page_cache(root, is_warm=source == "the page cache")
            resumes[source].append(seconds_of_attempt(root, attempt))
        size = sum(path.stat().st_size for path in Path(root).rglob("*") if path.is_file())
        check_views(root, options.rows + options.resumes * ADDED + LOST + 1)
    report = Report(f"Resuming a run of {options.rows:,} rows of {options.keys} floats ({size / 1e9:.1f} GB)")
    report.figure("logging the rows", f"{logging:.1f} s")
    for source, seconds in resumes.items():
        report.figure(f"resumes from {source}", ", ".join(f"{each:.2f} s" for each in seconds))
        report.target("their median, against logging the rows", 100 * median(seconds) / logging, AT_MOST_PERCENT, "%")
    report.exit()


if __name__ == "__main__":
    main()
