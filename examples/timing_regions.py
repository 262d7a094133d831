"""Regions: a table at exit, and a trace to open in Perfetto. Then run: rla profile"""

import time
from collections.abc import Iterator

import rla
from rla import logger, profiler


def batches() -> Iterator[int]:
    for batch in range(5):
        time.sleep(0.002)
        yield batch


@profiler.func()
def train_epoch() -> None:
    for _ in profiler.iter_proxy(batches(), "load"):
        with profiler.region("forward"):
            time.sleep(0.001)
        with profiler.region("backward"):
            time.sleep(0.003)


def main() -> None:
    with rla.start("regions") as run:
        profiler.install(chrome_trace_file=run.results_dir / "trace.json")
        for _ in run.steps(3):
            train_epoch()
            logger.log_timing(exclude="stdout")
            logger.dump_tabular()


if __name__ == "__main__":
    main()
