"""`add_scalar` of `run.summary_writer()` against torch's, with closing included."""

import statistics
import sys
import tempfile
import time

from report import Report

import rla

ROUNDS, VALUES = 9, 40_000


def microseconds(writer, tags: list[str], end) -> float:
    began = time.perf_counter()
    for step in range(VALUES // len(tags)):
        for tag in tags:
            writer.add_scalar(tag, step / 7, step)
    end()
    return (time.perf_counter() - began) / VALUES * 1e6


def both(writer_class, tags: list[str]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        run = rla.start("writer", root=folder, config={"LOG_USED": ["csv", "tensorboard"]})
        ours = microseconds(run.summary_writer(), tags, run.finish)
        assert rla.runs(folder)[0].summary[tags[-1]]["count"] == VALUES // len(tags)
        theirs = writer_class(f"{folder}/torch")
        return ours, microseconds(theirs, tags, theirs.close)


def measure(report: Report) -> None:
    from torch.utils.tensorboard import SummaryWriter

    # torch's writer is faster with TensorFlow's file class, which it uses wherever that is installed.
    report.figure("torch's writer uses TensorFlow", "yes" if sys.modules.get("tensorflow") else "no")
    for count in (1, 5, 20):
        rounds = [both(SummaryWriter, [f"losses/loss_{index}" for index in range(count)]) for _ in range(ROUNDS)]
        ours, theirs = (statistics.median(costs) for costs in zip(*rounds, strict=True))
        report.figure(f"add_scalar, {count} for each step", f"{ours:.1f} us, torch's {theirs:.1f} us")
        report.target("  against torch's", statistics.median(one / other for one, other in rounds), 1 / 3)
