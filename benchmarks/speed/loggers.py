"""Times one logger in a process of its own: `python loggers.py NAME FOLDER ROWS [kill]`.

Also runs in the peers' environment, which has no rla. Each logger is a generator: it sets up, yields the
function that logs a row, and closes.
"""

import contextlib
import os
import random
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

Row = dict[str, float]
Logger = Iterator[Callable[[int, Row], object]]
VIEWS = ["csv", "tensorboard"]
LAST_KEY = "only_in_the_last_row"


def float_rows(count: int) -> list[Row]:
    rng = random.Random(0)
    return [{f"train/metric_{index}": rng.random() for index in range(20)} for _ in range(count)]


def bare(folder: str) -> Logger:
    def log(step: int, row: Row) -> None:
        file.write(",".join(map(str, row.values())) + "\n")
        file.flush()

    with open(Path(folder, "bare.csv"), "w") as file:
        yield log


def rla(folder: str) -> Logger:
    from rla import logger, tester

    def log(step: int, row: Row) -> None:
        tester.time_step_holder.set_time(step)
        for key, value in row.items():
            logger.record_tabular(key, value)
        logger.dump_tabular()

    tester.configure("benchmark", {"LOG_USED": VIEWS}, folder, code_root=folder)
    tester.log_files_gen()
    yield log
    tester.finish()


def elements(folder: str) -> Logger:
    import elements

    def log(step: int, row: Row) -> None:
        counter.increment()
        peer.add(row)
        peer.write()

    counter = elements.Counter()
    peer = elements.Logger(counter, [elements.logger.JSONLOutput(folder)])
    yield log
    peer.close()


def trackio(folder: str) -> Logger:
    os.environ["TRACKIO_DIR"] = folder
    import trackio

    trackio.init("benchmark", embed=False)
    yield lambda step, row: trackio.log(row, step)
    trackio.finish()


def wandb(folder: str) -> Logger:
    import wandb

    run = wandb.init(dir=folder, mode="offline")
    yield lambda step, row: run.log(row, step)
    run.finish()


def stable_baselines3(folder: str) -> Logger:
    from stable_baselines3.common.logger import configure

    def log(step: int, row: Row) -> None:
        for key, value in row.items():
            peer.record(key, value)
        peer.dump(step)

    peer = configure(folder, VIEWS)
    yield log
    peer.close()


def aim(folder: str) -> Logger:
    import aim

    run = aim.Run(repo=folder)
    yield lambda step, row: run.track(row, step=step)
    run.close()


def mlflow(folder: str) -> Logger:
    import mlflow

    mlflow.set_tracking_uri(Path(folder, "mlruns").as_uri())
    with mlflow.start_run():
        yield lambda step, row: mlflow.log_metrics(row, step)


def seconds_for(logger: Logger, rows: list[Row]) -> float:
    """From the first row until the logger is closed."""
    log = next(logger)
    start = time.perf_counter()
    for step, row in enumerate(rows):
        log(step, row)
    next(logger, None)
    return time.perf_counter() - start


def die_after(logger: Logger, rows: list[Row]) -> None:
    """As in a preemption, the logger's helper processes die too."""
    log = next(logger)
    for step, row in enumerate(rows[:-1]):
        log(step, row)
    helpers = psutil.Process().children(recursive=True)
    log(len(rows) - 1, rows[-1])
    for process in helpers:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    name, folder, count, *kill = sys.argv[1:]
    rows = float_rows(int(count))
    rows[-1][LAST_KEY] = 1.0
    print((die_after if kill else seconds_for)(globals()[name](folder), rows))
