"""How soon `rla view` shows 1,000 runs, beside TensorBoard, and how quickly it answers on a sweep and a long run.

Needs Chromium on the PATH. The browser is already open, as a user's is, but has never seen the page.
"""

import argparse
import contextlib
import itertools
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy
import psutil
from playwright.sync_api import Browser, Page, sync_playwright
from report import Report

import rla
from rla.stored import cache

ROWS, GROUPS, LOGGED_RUNS = 1000, 10, 50
KEYS = [f"metric{n}" for n in range(10)]
BROWSER_FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    *("--no-first-run", "--disable-gpu"),
]
POLL_SECONDS = 0.25
# Resolves once the first chart holds another line than before the change, and a frame has been painted.
CHANGE_VIEW = """async (view) => {
  const shape = () => document.querySelector(".card:first-child .js-line").getAttribute("d");
  const [before, began] = [shape(), performance.now()];
  location.hash = view;
  while (shape() === before) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return (performance.now() - began) / 1000;
}"""
LAST_X = "() => document.querySelector('.canvas').data.at(-1).x.at(-1)"
SWEEP_METRICS, SWEEP_ROWS = 40, 2000


def log_rows(run: Any, first: int, count: int) -> None:
    values = numpy.random.default_rng().normal(size=(count, len(KEYS))).cumsum(0)
    for step, row in enumerate(values, first):
        run.log(dict(zip(KEYS, row.tolist(), strict=True)), step)


def generate(root: Path, count: int) -> None:
    """Copies of some real runs, each with its own seed. Their events hold a whole row each, the quickest to load."""
    for index in range(LOGGED_RUNS):
        params = {"lr": 10.0 ** -(index % GROUPS)} | {f"p{n}": n for n in range(18)}
        with rla.start("task", params, root=root / "logged", config={"LOG_USED": ["tensorboard"]}) as run:
            log_rows(run, 0, ROWS)
    logged = rla.runs(root / "logged")
    for index in range(count):
        folder = root / f"many/log/task/2026/01/{1 + index % 28:02}/12-00-00-{index:06}_host_"
        shutil.copytree(logged[index % LOGGED_RUNS].log_dir, folder)
        manifest = json.loads((folder / "run.json").read_bytes())
        manifest["params"]["seed"] = index // GROUPS
        (folder / "run.json").write_text(json.dumps(manifest, indent=2))
    time.sleep(cache.SETTLE_SECONDS)


@contextlib.contextmanager
def serving(*command: object) -> Iterator[str]:
    """The address that the command prints."""
    words = [sys.executable, "-m", *map(str, command), "--port", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield next(match[0] for line in process.stdout if (match := re.search(r"http://127\.0\.0\.1:\S+", line)))
        finally:
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                member.kill()


@contextlib.contextmanager
def first_chart(browser: Browser, root: Path, lines: int) -> Iterator[tuple[Page, float]]:
    """The page, and the seconds from the launch until its first chart has all its lines."""
    with browser.new_page(viewport={"width": 1366, "height": 768}) as page:
        page.set_default_timeout(300_000)
        # A new window keeps the browser busy for a while.
        page.wait_for_timeout(3000)
        began = time.perf_counter()
        with serving("rla", "view", "--root", root) as url:
            page.goto(url, wait_until="commit")
            page.wait_for_function(
                "(lines) => document.querySelectorAll('.card:first-child [class*=_full] .js-line').length === lines",
                arg=lines,
                polling=50,
            )
            yield page, time.perf_counter() - began


def view_seconds(browser: Browser, root: Path) -> float:
    with first_chart(browser, root, GROUPS) as (_, seconds):
        return seconds


def tensorboard_seconds(root: Path, count: int) -> float:
    """Until its server lists every run. No browser is opened, so its page would come on top."""
    began = time.perf_counter()
    with serving("tensorboard.main", "--logdir", root / "log", "--host", "127.0.0.1", "--load_fast", "true") as url:

        def get(path: str, **query: str) -> Any:
            with urllib.request.urlopen(f"{url}data/{path}?{urllib.parse.urlencode(query)}") as response:
                return json.load(response)

        while len(runs := get("runs")) < count:
            time.sleep(POLL_SECONDS)
        seconds = time.perf_counter() - began
        assert len(get("plugin/scalars/scalars", run=runs[-1], tag=KEYS[0])) == ROWS
    return seconds


def measure_many(browser: Browser, root: Path, rounds: int, report: Report) -> None:
    count = len(rla.runs(root))
    ways: dict[str, Callable[[], float]] = {
        "TensorBoard has loaded them": lambda: tensorboard_seconds(root, count),
        "first grouped chart": lambda: view_seconds(browser, root),
        "first grouped chart, second launch": lambda: view_seconds(browser, root),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        cache.clear(root)
        for name, way in ways.items():
            times[name].append(way())
    peer, ours, _ = medians = list(map(statistics.median, times.values()))
    for name, seconds in zip(ways, medians, strict=True):
        report.figure(f"{count:,} runs: {name}", f"{seconds:.2f} s")
    report.target("first grouped chart / TensorBoard", ours / peer, 1 / 3)


def measure_sweep(browser: Browser, root: Path, report: Report) -> None:
    """2 algorithms x 3 environments x 5 seeds, with a panel for each environment."""
    for algo, env, seed in itertools.product(("ppo", "sac"), ("Ant-v4", "Hopper-v4", "Walker2d-v4"), range(5)):
        params = {"algo": algo, "env": env, "seed": seed, "run_name": f"{env}__{algo}__{seed}__{time.time_ns()}"}
        with rla.start("sweep", params, root=root, config={"LOG_USED": ["log"]}) as run:
            for step, row in enumerate(numpy.random.default_rng().normal(size=(SWEEP_ROWS, SWEEP_METRICS)).cumsum(0)):
                run.log({f"metric{n:02}": value for n, value in enumerate(row.tolist())}, step)
    with first_chart(browser, root, 6) as (page, seconds):
        report.figure("sweep: first chart, of three panels", f"{seconds:.2f} s")
        began = time.perf_counter()
        for card in page.locator(".card").all():
            card.scroll_into_view_if_needed()
            card.locator("[class*=_full] .js-line").nth(5).wait_for(state="attached")
        report.figure(f"sweep: scrolling through {SWEEP_METRICS} charts", f"{time.perf_counter() - began:.2f} s")
        began = time.perf_counter()
        page.keyboard.press("s")
        page.locator("[data-figure=profile] [class*=_full] .js-line").nth(1).wait_for(state="attached")
        report.figure("sweep: the Scores page", f"{time.perf_counter() - began:.2f} s")


def measure_long(browser: Browser, root: Path, rows: int, report: Report) -> None:
    """The run is live throughout. One chart fills the window."""
    with rla.start("long", root=root, config={"LOG_USED": ["log"]}) as run:
        log_rows(run, 0, rows)
        # A long live run's metrics are listed by its heartbeat.
        while not rla.runs(root)[0].summary:
            time.sleep(POLL_SECONDS)
        with first_chart(browser, root, 1) as (page, seconds):
            report.figure(f"{rows:,} rows: first chart", f"{seconds:.2f} s")
            page.evaluate(CHANGE_VIEW, alone := f"search={KEYS[0]}")
            for name, views in {
                "zoom": [f"xlim={rows // 2},{rows // 2 + rows // 3**n}" for n in range(1, 6)],
                "smoothing": [f"smooth={weight}" for weight in (0.9, 0.99, 0.999, 200, 2000)],
            }.items():
                times = [page.evaluate(CHANGE_VIEW, f"{alone}&{view}") for view in views]
                report.target(f"{rows:,} rows: {name}, median", statistics.median(times), 0.5, "s")
            page.evaluate(CHANGE_VIEW, alone)
            before = page.evaluate(LAST_X)
            log_rows(run, rows, 1000)
            began = time.perf_counter()
            # The last point is an average of the last rows, and moves by a little less than was added.
            page.wait_for_function(f"(before) => ({LAST_X})() > before + 900", arg=before)
            report.figure(f"{rows:,} rows: new rows are on screen after", f"{time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="each takes 0.6 MB on disk")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the long run; 0 skips it")
    parser.add_argument("--rounds", type=int, default=3, help="0 skips the comparison")
    parser.add_argument("--no-sweep", action="store_true", help="skips the 30 runs with 40 metrics")
    parser.add_argument("--keep", type=Path, help="generate the runs in this folder, or reuse those that are there")
    args = parser.parse_args()
    report = Report("rla view")
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)
        if args.rounds:
            if not ((folder := args.keep or Path(scratch)) / "many").exists():
                generate(folder, args.runs)
            measure_many(chromium, folder / "many", args.rounds, report)
        if not args.no_sweep:
            measure_sweep(chromium, Path(scratch, "sweep"), report)
        if args.rows:
            measure_long(chromium, Path(scratch, "long"), args.rows, report)
    report.exit()
