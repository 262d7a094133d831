"""What querying costs, on runs of 1,000 rows and 10 metrics, in rla's format and in RLAssistant's."""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy
import orjson
import pandas
from report import Report

import rla
from rla.stored import cache

ROWS, METRICS, GROUPS = 1000, 10, 10
KEYS = ["time-step", "timestamp", *(f"metric{n}" for n in range(METRICS))]
METRIC = KEYS[6]


def generate(root: Path, count: int) -> None:
    """Copies of one real run's manifest, each with its own parameters and random rows."""
    with rla.start("real", root=root / "template", config={"LOG_USED": ["csv"]}) as run:
        run.log(dict.fromkeys(KEYS[2:], 0.5))
    manifest = json.loads((run.log_dir / "run.json").read_bytes())
    generator = numpy.random.default_rng(0)
    for index in range(count):
        name = f"2026/01/{1 + index % 28:02}/12-00-00-{index:06}_host_"
        folder, old_folder = root / "rla/log/task" / name, root / "old/log/task" / name
        folder.mkdir(parents=True)
        old_folder.mkdir(parents=True)
        params = {"lr": 10.0 ** -(index % GROUPS), "seed": index // GROUPS} | {f"p{n}": n for n in range(18)}
        rows = [
            [step, 1.8e9 + step / 7, *values]
            for step, values in enumerate(generator.normal(size=(ROWS, METRICS)).tolist())
        ]
        lines = [orjson.dumps(dict(zip(KEYS, row, strict=True))) for row in rows]
        (folder / "metrics.jsonl").write_bytes(b"\n".join(lines) + b"\n")
        (folder / "run.json").write_text(json.dumps(manifest | {"task": "task", "params": params}, indent=2))
        (folder / "progress.csv").write_bytes(
            b"\n".join([",".join(KEYS).encode(), *(orjson.dumps(row)[1:-1] for row in rows), b""])
        )
        (old_folder / "parameter.json").write_text(json.dumps(params))
        os.link(folder / "progress.csv", old_folder / "progress.csv")
    time.sleep(cache.SETTLE_SECONDS)


def bare_csv_loop(root: Path) -> object:
    return [pandas.read_csv(file, usecols=["time-step", METRIC]) for file in root.glob("log/*/*/*/*/*/progress.csv")]


def bare_json_loop(root: Path) -> object:
    return [json.loads(file.read_bytes()) for file in root.glob("log/*/*/*/*/*/run.json")]


def curves(root: Path, by: str = "lr") -> object:
    return rla.runs(root).curves(METRIC, by=by)


def seconds(work: Callable[[Path], object], root: Path) -> float:
    start = time.perf_counter()
    work(root)
    return time.perf_counter() - start


def peak_bytes(root: Path) -> int:
    cache.clear(root)
    tracemalloc.start()
    curves(root)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(root: Path, rounds: int, report: Report) -> None:
    new, old = root / "rla", root / "old"
    count = len(rla.runs(new))
    rla.runs(new)[:2].curves(METRIC), rla.runs(new)[:2].table()  # imports are not measured
    times: dict[str, list[float]] = {}
    for _ in range(rounds):
        cache.clear(new), cache.clear(old)
        for name, work, folder in [
            ("read_csv loop", bare_csv_loop, new),
            ("curves, first time", curves, new),
            ("curves, repeated", curves, new),
            ("RLAssistant's format, first time", curves, old),
            ("RLAssistant's format, repeated", curves, old),
            ("run.json loop", bare_json_loop, new),
            ("table", lambda folder: rla.runs(folder).table(), new),
        ]:
            times.setdefault(name, []).append(seconds(work, folder))
    median = {name: statistics.median(values) for name, values in times.items()}
    for name, value in median.items():
        report.figure(f"{count:,} runs: {name}", f"{value:.3f} s")
    for name in list(median)[1:5]:
        report.target(
            f"{name} / read_csv loop", median[name] / median["read_csv loop"], 0.25 if "repeated" in name else 1
        )
    report.target("table / run.json loop", median["table"] / median["run.json loop"], 3)
    report.target("peak memory of curves / the two columns", peak_bytes(new) / (count * ROWS * 16), 3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[1000, 10_000], help="each takes 0.55 MB on disk")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="generate the runs in this folder, or reuse those that are there")
    args = parser.parse_args()
    report = Report("Querying stored runs")
    for count in args.runs:
        root = args.keep / str(count) if args.keep else Path(tempfile.mkdtemp())
        try:
            if not (root / "rla").exists():
                generate(root, count)
            if args.rounds:
                measure(root, args.rounds, report)
        finally:
            if not args.keep:
                shutil.rmtree(root)
    report.exit()
