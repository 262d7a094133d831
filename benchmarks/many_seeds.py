"""What it costs to store many seeds' metrics from one process: 1,000 rows of 20 floats each, with the default views.

Each figure is of a process of its own, from the first run's start to the last one's end, without imports.
The first run installs the peers into `.venv-peers`, or the folder that RLA_PEERS_VENV names.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy
from report import Report
from speed.peers import NO_TELEMETRY, peers_python

SEEDS, ROWS, KEYS = 64, 1000, 20
PEERS = {"wandb": "W&B, offline", "trackio": "Trackio"}
TASK = "benchmark"
#: About what the record and its views take.
BYTES_PER_SEED = 2_500_000

#: By key, an array of the shape [seed, time], as `vmap` over `scan` returns it.
Metrics = dict[str, numpy.ndarray]
#: Each way to store them imports what it needs, and returns the work that is timed.
Work = Callable[[], None]


def count_seeds(metrics: Metrics) -> int:
    return len(next(iter(metrics.values())))


def rows_of(metrics: Metrics, seed: int) -> list[dict[str, float]]:
    """The quickest way from arrays to rows."""
    columns = [array[seed].tolist() for array in metrics.values()]
    return [dict(zip(metrics, values, strict=True)) for values in zip(*columns, strict=True)]


def load_rla(folder: str) -> None:
    """rla imports some parts at its first start, and they would make the time for few seeds look larger."""
    import rla

    with rla.start_many("warm-up", over={"seed": [0]}, root=Path(folder, "warm-up")) as runs:
        runs.log_series({"a": range(10)}, range(10))


def batch(metrics: Metrics, folder: str, calls: int = 1) -> Work:
    import rla

    def work() -> None:
        with rla.start_many(TASK, over={"seed": range(count_seeds(metrics))}, root=folder) as runs:
            length = ROWS // calls
            for start in range(0, ROWS, length):
                chunk = {key: array[:, start : start + length] for key, array in metrics.items()}
                runs.log_series(chunk, range(start, start + length))

    load_rla(folder)
    return work


def batch_in_chunks(metrics: Metrics, folder: str) -> Work:
    return batch(metrics, folder, calls=10)


def loop(metrics: Metrics, folder: str) -> Work:
    import rla

    def work() -> None:
        for seed in range(count_seeds(metrics)):
            with rla.start(TASK, {"seed": seed}, root=folder) as run:
                for step, row in enumerate(rows_of(metrics, seed)):
                    run.log(row, step)

    load_rla(folder)
    return work


def bare_write(metrics: Metrics, folder: str) -> Work:
    """As many bytes and fsyncs as a batch writes. It shows how the machine itself scales."""
    data = os.urandom(BYTES_PER_SEED)

    def work() -> None:
        for seed in range(count_seeds(metrics)):
            Path(folder, f"{seed}.data").write_bytes(data)
            for name in ("start", "end"):
                with Path(folder, f"{seed}.{name}").open("wb", buffering=0) as file:
                    file.write(data[:2000])
                    os.fsync(file.fileno())

    return work


def wandb(metrics: Metrics, folder: str) -> Work:
    import wandb

    def work() -> None:
        for seed in range(count_seeds(metrics)):
            with wandb.init(project=TASK, config={"seed": seed}, dir=folder, mode="offline") as run:
                for step, row in enumerate(rows_of(metrics, seed)):
                    run.log(row, step)

    return work


def trackio(metrics: Metrics, folder: str) -> Work:
    os.environ["TRACKIO_DIR"] = folder
    import trackio

    def work() -> None:
        for seed in range(count_seeds(metrics)):
            trackio.init(TASK, name=f"seed-{seed}", config={"seed": seed}, embed=False)
            for step, row in enumerate(rows_of(metrics, seed)):
                trackio.log(row, step)
            trackio.finish()

    return work


def check_stored(folder: str, seeds: int) -> None:
    import rla

    counts = [run.summary[f"train/metric_{KEYS - 1}"]["count"] for run in rla.runs(folder, task=TASK)]
    assert counts == [ROWS] * seeds, counts


def time_here(way: str, seeds: int, folder: str) -> None:
    """Also runs in the peers' environment, which has no rla."""
    arrays = numpy.random.default_rng(0).standard_normal((KEYS, seeds, ROWS), numpy.float32)
    with contextlib.redirect_stdout(sys.stderr):
        work = globals()[way]({f"train/metric_{index}": array for index, array in enumerate(arrays)}, folder)
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
    print(seconds)


def seconds_for(way: str, seeds: int, python: Path = Path(sys.executable)) -> float:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as home:
        command = [python, Path(__file__).resolve(), "--time", way, str(seeds), folder]
        settings = os.environ | NO_TELEMETRY | {"HOME": home}
        result = subprocess.run(command, cwd=home, env=settings, capture_output=True, text=True)
        if result.returncode:
            sys.exit(f"{way} failed:\n{result.stderr[-5000:]}")
        if way not in (*PEERS, "bare_write"):
            check_stored(folder, seeds)
    return float(result.stdout.split()[-1])


def measure(report: Report, rounds: int, with_peers: bool) -> None:
    cases = [("loop", SEEDS), ("batch", SEEDS), ("batch_in_chunks", SEEDS), ("batch", 10 * SEEDS)]
    cases += [("bare_write", SEEDS), ("bare_write", 10 * SEEDS)]
    # In turns, so that a busy moment of the machine does not fall on one case alone.
    times = [[seconds_for(*case) for case in cases] for _ in range(rounds)]
    looped, batched, chunked, tenfold, bare, bare_tenfold = map(statistics.median, zip(*times, strict=True))
    report.figure(f"{SEEDS} seeds, rla.start and run.log for each", f"{looped:.2f} s")
    report.figure(f"{SEEDS} seeds, start_many and one log_series", f"{batched:.2f} s")
    report.figure(f"{SEEDS} seeds, start_many and ten log_series", f"{chunked:.2f} s")
    report.figure(f"{10 * SEEDS} seeds, start_many and one log_series", f"{tenfold:.2f} s")
    report.figure("only writing as many bytes", f"{bare:.2f} s, and {bare_tenfold:.2f} s for ten times the seeds")
    if with_peers:
        python = peers_python()
        for way, label in PEERS.items():
            seconds = seconds_for(way, SEEDS, python)
            report.figure(
                f"{SEEDS} seeds, {label} (timed once)", f"{seconds:.2f} s, {seconds / batched:.0f} x start_many"
            )
    report.target("start_many against the loop", batched / looped, at_most=0.25)
    report.target("ten times the seeds", tenfold / batched, at_most=11)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="rla's figures are medians of so many")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--time", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.time:
        way, seeds, folder = arguments.time
        time_here(way, int(seeds), folder)
    else:
        report = Report("Many seeds")
        measure(report, arguments.rounds, not arguments.no_peers)
        report.exit()
