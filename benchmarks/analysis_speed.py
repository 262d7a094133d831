"""What querying costs, on runs of 1,000 rows and 10 metrics, in rla's format and in RLAssistant's."""

import argparse
import gc
import json
import os
import pickle
import shutil
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy
import orjson
import pandas
import yaml
from report import Report

import rla
from rla.analysis.aggregating import estimators
from rla.stored import cache

ROWS, METRICS, GROUPS = 1000, 10, 10
KEYS = ["time-step", "timestamp", *(f"metric{n}" for n in range(METRICS))]
METRIC = KEYS[6]
#: Roots that are measured at one size, without a target. All but the first are in RLAssistant's format.
OTHERS = {
    "uneven": "unevenly spaced steps",
    "both": "parameter.json and a pickle",
    "pickle": "only a pickle",
    "yaml": "parameter.yaml and a pickle",
}


class Tester:
    """Pickles to the size and shape of RLAssistant's."""

    def __init__(self, params: dict[str, float], name: str) -> None:
        self.hyper_param = params
        remote = {"ftp_server": "192.0.2.2", "username": "me", "password": "not-a-real-one", "port": 22}
        self.private_config = {"REMOTE_SETTING": remote, **{f"SETTING_{n}": [f"choice{n}"] for n in range(16)}}
        vars(self).update({f"folder{n}": f"../log{n}/task/{name}" for n in range(12)})


def generate(root: Path, count: int, with_others: bool) -> None:
    """Copies of one real run's manifest, each with its own parameters and random rows."""
    with rla.start("real", root=root / "template", config={"LOG_USED": ["csv"]}) as run:
        run.log(dict.fromkeys(KEYS[2:], 0.5))
    manifest = json.loads((run.log_dir / "run.json").read_bytes())
    generator = numpy.random.default_rng(0)
    for index in range(count):
        name = f"2026/01/{1 + index % 28:02}/12-00-00-{index:06}_192.0.2.1_"
        params = {"lr": 10.0 ** -(index % GROUPS), "seed": index // GROUPS} | {f"p{n}": n for n in range(18)}
        described = json.dumps(manifest | {"task": "task", "params": params}, indent=2)
        values = generator.normal(size=(ROWS, METRICS)).tolist()
        table = write_run(root / "rla/log/task" / name, described, range(ROWS), values)
        write_old_run(root / "old", name, table, {"parameter.json": json.dumps(params)})
        if not with_others:
            continue
        # As when a row is logged at the end of each episode.
        steps = generator.integers(10, 1000, ROWS).cumsum().tolist()
        write_run(root / "uneven/log/task" / name, described, steps, values)
        tester = pickle.dumps(Tester(params, name), protocol=3)
        write_old_run(root / "both", name, table, {"parameter.json": json.dumps(params)}, tester)
        write_old_run(root / "pickle", name, table, {}, tester)
        write_old_run(root / "yaml", name, table, {"parameter.yaml": yaml.dump(params)}, tester)
    time.sleep(cache.SETTLE_SECONDS)


def write_run(folder: Path, manifest: str, steps: Iterable[int], values: list[list[float]]) -> Path:
    """Returns its CSV."""
    folder.mkdir(parents=True)
    rows = [[step, 1.8e9 + step / 7, *row] for step, row in zip(steps, values, strict=True)]
    lines = [orjson.dumps(dict(zip(KEYS, row, strict=True))) for row in rows]
    (folder / "metrics.jsonl").write_bytes(b"\n".join(lines) + b"\n")
    (folder / "run.json").write_text(manifest)
    table = folder / "progress.csv"
    table.write_bytes(b"\n".join([",".join(KEYS).encode(), *(orjson.dumps(row)[1:-1] for row in rows), b""]))
    return table


def write_old_run(root: Path, name: str, table: Path, files: dict[str, str], tester: bytes = b"") -> None:
    folder = root / "log/task" / name
    folder.mkdir(parents=True)
    os.link(table, folder / "progress.csv")
    for file, text in files.items():
        (folder / file).write_text(text)
    if tester:
        archive = root / "archive_tester/task" / f"{name}.pkl"
        archive.parent.mkdir(parents=True, exist_ok=True)
        archive.write_bytes(tester)


def bare_csv_loop(root: Path) -> object:
    return [pandas.read_csv(file, usecols=["time-step", METRIC]) for file in root.glob("log/*/*/*/*/*/progress.csv")]


def bare_json_loop(root: Path) -> object:
    return [json.loads(file.read_bytes()) for file in root.glob("log/*/*/*/*/*/run.json")]


def curves(root: Path, by: str = "lr") -> object:
    return rla.runs(root).curves(METRIC, by=by)


def runs_table(root: Path) -> object:
    return rla.runs(root).table()


def seconds(work: Callable[[Path], object], root: Path) -> float:
    gc.collect()  # or one side would pay for the objects of the other
    start = time.perf_counter()
    work(root)
    return time.perf_counter() - start


def time_curves(root: Path) -> tuple[float, float, float]:
    """With nothing kept; again; and again as another process would, which has the cache but not the bands."""
    cache.clear(root)
    estimators.forget_bands()
    first, repeated = seconds(curves, root), seconds(curves, root)
    estimators.forget_bands()
    return first, repeated, seconds(curves, root)


def median_times(root: Path, rounds: int) -> list[float]:
    """Of the pandas loop, and of each of `time_curves`."""
    times = [(seconds(bare_csv_loop, root), *time_curves(root)) for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def peak_bytes(root: Path) -> int:
    cache.clear(root)
    estimators.forget_bands()
    tracemalloc.start()
    curves(root)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(root: Path, rounds: int, report: Report) -> None:
    new, old = root / "rla", root / "old"
    count = len(rla.runs(new))
    rla.runs(new)[:2].curves(METRIC, by="lr"), rla.runs(new)[:2].table()  # imports are not measured
    # Each format has its own baseline, taken just before, since the speed of a shared machine drifts.
    for folder, description in ((new, "rla's format"), (old, "RLAssistant's format")):
        loop, first, repeated, anew = median_times(folder, rounds)
        report.figure(f"{count:,} runs in {description}: read_csv loop", f"{loop:.3f} s")
        report.target(f"  curves, first time: {first:.3f} s", first / loop, 1)
        report.target(f"  curves, repeated: {repeated:.3f} s", repeated / loop, 0.2)
        report.figure(f"  repeated, with new bands: {anew:.3f} s", f"{anew / loop:.2f} x")
    loop, table = numpy.median(
        [(seconds(bare_json_loop, new), seconds(runs_table, new)) for _ in range(rounds)], axis=0
    )
    report.figure(f"{count:,} runs: run.json loop", f"{loop:.3f} s")
    report.target(f"  table: {table:.3f} s", table / loop, 3)
    report.target("peak memory of curves / the two columns", peak_bytes(new) / (count * ROWS * 16), 3)


def measure_others(root: Path, rounds: int, report: Report) -> None:
    for name, description in OTHERS.items():
        folder = root / name
        loop, first, repeated, _ = median_times(folder, rounds)
        report.figure(
            f"{len(rla.runs(folder)):,} runs: {description}",
            f"first {first / loop:.2f} x, repeated {repeated / loop:.2f} x of {loop:.3f} s",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[1000, 10_000], help="each takes 0.55 MB on disk")
    parser.add_argument("--other-runs", type=int, default=1000, help="which of those sizes gets the other kinds of run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="generate the runs in this folder, or reuse those that are there")
    args = parser.parse_args()
    report = Report("Querying stored runs")
    for count in args.runs:
        root = args.keep / str(count) if args.keep else Path(tempfile.mkdtemp())
        try:
            if not (root / "rla").exists():
                generate(root, count, with_others=count == args.other_runs)
            if args.rounds:
                measure(root, args.rounds, report)
            if args.rounds and (root / "uneven").exists():
                measure_others(root, args.rounds, report)
        finally:
            if not args.keep:
                shutil.rmtree(root)
    report.exit()
