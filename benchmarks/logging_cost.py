"""What logging costs: per row, at start-up, and in memory. Rows have 20 floats; CSV and TensorBoard are on."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from report import Report

from rla import logger, tester

VIEWS = ["csv", "tensorboard"]
ROUNDS, ROWS_PER_ROUND = 7, 20_000
Rows = list[dict[str, float]]


def bare_write(folder: str, rows: Rows) -> float:
    with open(Path(folder, "bare.csv"), "w") as file:
        start = time.perf_counter()
        for row in rows:
            file.write(",".join(map(str, row.values())) + "\n")
            file.flush()
    return time.perf_counter() - start


def with_rla(folder: str, rows: Rows) -> float:
    tester.configure("benchmark", {"LOG_USED": VIEWS}, folder, code_root=folder)
    tester.log_files_gen()
    start = time.perf_counter()
    log_rows(rows)
    tester.finish()
    return time.perf_counter() - start


def log_rows(rows: Rows) -> None:
    for row in rows:
        tester.time_step_holder.inc_time()
        for key, value in row.items():
            logger.record_tabular(key, value)
        logger.dump_tabular()


def with_sb3(folder: str, rows: Rows) -> float:
    from stable_baselines3.common.logger import configure

    peer = configure(folder, VIEWS)
    start = time.perf_counter()
    for step, row in enumerate(rows):
        for key, value in row.items():
            peer.record(key, value)
        peer.dump(step)
    peer.close()
    return time.perf_counter() - start


def microseconds_per_row(contenders: dict[Callable[[str, Rows], float], Rows]) -> list[float]:
    """Medians of interleaved rounds, so that a busy moment hits all alike."""
    times: dict[object, list[float]] = {contender: [] for contender in contenders}
    for _ in range(ROUNDS):
        for contender, rows in contenders.items():
            with tempfile.TemporaryDirectory() as folder:
                times[contender].append(contender(folder, rows) / len(rows) * 1e6)
    return [statistics.median(values) for values in times.values()]


def start_up_seconds() -> list[float]:
    """Timed inside fresh interpreters, in a git repository with a YAML config, a .gitignore and 20 source files."""
    start_run = (
        "from rla import tester; tester.set_hyper_param(lr=1e-3, seed=0); "
        "tester.configure('benchmark', 'rla_config.yaml'); tester.log_files_gen()"
    )
    times: dict[str, list[float]] = {"import numpy": [], start_run: []}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rla_config.yaml").write_text(f"LOG_USED: {VIEWS}\n")
        Path(folder, ".gitignore").write_text("runs/\n*.pyc\nrla_config.yaml\n")
        for index in range(20):
            Path(folder, f"module_{index}.py").write_text("value = 1\n" * 300)
        for command in ["init -q", "add -A", "-c user.name=a -c user.email=a@example.com commit -qm start"]:
            subprocess.run(["git", *command.split()], cwd=folder, check=True)
        for _ in range(21):
            for code, values in times.items():
                timed = f"import time; start = time.perf_counter(); {code}; print(time.perf_counter() - start)"
                values.append(float(subprocess.check_output([sys.executable, "-c", timed], cwd=folder)))
    return [statistics.median(values) for values in times.values()]


def memory_growth_mb(rows: Rows) -> float:
    with tempfile.TemporaryDirectory() as folder:
        tester.configure("benchmark", {"LOG_USED": VIEWS}, folder, code_root=folder)
        tester.log_files_gen()
        resident = []
        for _ in range(10):
            for _ in range(100_000 // len(rows)):
                log_rows(rows)
            resident.append(psutil.Process().memory_info().rss)
        tester.finish()
    return (resident[-1] - resident[0]) / 1e6


def main() -> None:
    rng = random.Random(0)
    rows = [{f"train/metric_{index}": rng.random() for index in range(20)} for _ in range(ROWS_PER_ROUND)]
    report = Report("Logging")
    bare, ours = microseconds_per_row({bare_write: rows, with_rla: rows})
    report.figure("bare write and flush of a CSV line", f"{bare:.1f} us")
    report.figure("rla: record and dump a row", f"{ours:.1f} us")
    report.target("  against the bare write", ours / bare, at_most=6)
    numpy, started = start_up_seconds()
    report.figure("import numpy", f"{numpy * 1000:.0f} ms")
    report.figure("import rla, through log_files_gen()", f"{started * 1000:.0f} ms")
    report.target("  against import numpy", started / numpy, at_most=3)
    report.target("memory growth from 100,000 to 1,000,000 rows", memory_growth_mb(rows), at_most=10, unit="MB")
    # Last, because it brings torch into the process.
    try:
        report.figure("stable-baselines3: the same row", f"{microseconds_per_row({with_sb3: rows[:1000]})[0]:.0f} us")
    except ModuleNotFoundError:
        report.figure("stable-baselines3", "not installed")
    report.exit()


if __name__ == "__main__":
    main()
