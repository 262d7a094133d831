"""`rla import` against TensorBoard's EventAccumulator, which only loads the same event folders.

A folder is what CleanRL's ppo.py leaves after 100,000 steps of CartPole: a table of 30 hyper-parameters, 9 scalars for
each of 195 updates, and 2 for each of about 500 episodes. Each scalar is one event, as in torch's writer.

The accumulator is at its fastest: it reads through TensorFlow's C++ reader, does not look for restarts, and is dropped
after each folder. It keeps all points. Each figure is the CPU time of a process of its own, without imports.
"""

import argparse
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from report import Report

STEPS, STEPS_PER_UPDATE, LONGEST_EPISODE = 100_000, 512, 400
UPDATE_TAGS = ["charts/learning_rate", "charts/SPS"]
UPDATE_TAGS += [f"losses/{name}" for name in ("value_loss", "policy_loss", "entropy", "old_approx_kl", "approx_kl")]
UPDATE_TAGS += ["losses/clipfrac", "losses/explained_variance"]
PATTERN = "{env}__{algo}__{seed}__*"


def write_folder(parent: Path, seed: int, steps: int = STEPS) -> int:
    """Returns how many scalars it has."""
    from rla.metrics.events import Event, add_value, framed

    draw, start, count = random.Random(seed), 1_700_000_000.25 + 60 * seed, 0
    folder = parent / f"CartPole-v1__ppo__{seed}__{int(start)}"
    folder.mkdir(parents=True)
    rows = [f"|seed|{seed}|", *(f"|setting_{n}|{(0.00025, 128, True, 'text', None)[n % 5]}|" for n in range(29))]
    with (folder / f"events.out.tfevents.{int(start)}.host.{seed}.0").open("wb") as file:

        def add(tag: str, value: float | str, step: int) -> None:
            event = Event(step=step, wall_time=start + step / 2000 + draw.random() / 1e4)
            add_value(event, tag, value)
            file.write(framed(event.SerializeToString()))

        file.write(framed(Event(wall_time=start, file_version="brain.Event:2").SerializeToString()))
        add("hyperparameters/text_summary", "|param|value|\n|-|-|\n" + "\n".join(rows), 0)
        episode_end = length = 20
        for step in range(STEPS_PER_UPDATE, steps, STEPS_PER_UPDATE):
            while episode_end <= step:
                add("charts/episodic_return", length, episode_end)
                add("charts/episodic_length", length, episode_end)
                length = draw.randint(10, LONGEST_EPISODE)
                episode_end += length
                count += 2
            for tag in UPDATE_TAGS:
                add(tag, draw.gauss(0, 1), step)
            count += len(UPDATE_TAGS)
    return count


def time_here(way: str, source: Path, root: Path) -> None:
    """Prints the CPU seconds, the wall seconds, the peak memory in MB, and how many scalars were read."""
    if way == "rla":
        import rla
        from rla.importing.importer import import_paths
    else:
        import tensorflow  # noqa: F401
        from tensorboard.backend.event_processing import event_accumulator as board

    began, wall_began, count = time.process_time(), time.perf_counter(), 0
    if way == "rla":
        assert not import_paths([source], root, "benchmark", PATTERN, []).faults
    else:
        for folder in sorted(source.iterdir()):
            loaded = board.EventAccumulator(str(folder), {board.SCALARS: 0}, purge_orphaned_data=False).Reload()
            count += sum(len(loaded.Scalars(tag)) for tag in loaded.Tags()["scalars"])
    seconds, wall_seconds = time.process_time() - began, time.perf_counter() - wall_began
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
    if way == "rla":
        count = sum(facts["count"] for run in rla.runs(root) for facts in run.summary.values())
    print(seconds, wall_seconds, megabytes, count)


def measured(way: str, source: Path, root: Path | str, scalars: int) -> list[float]:
    command = [sys.executable, __file__, "--time", way, str(source), str(root)]
    *figures, count = map(float, subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert count == scalars, f"{way} read {count:.0f} of {scalars} scalars"
    return figures


def measure(report: Report, scratch: Path, folders: int, rounds: int) -> None:
    scalars = sum(write_folder(scratch / "all", seed) for seed in range(folders))
    # In turns, so that a busy moment of the machine does not fall on one side alone.
    times = [
        [
            *measured("rla", scratch / "all", scratch / f"root-{n}", scalars),
            *measured("tb", scratch / "all", "", scalars),
        ]
        for n in range(rounds)
    ]
    own, own_wall, memory, board, board_wall, _ = map(statistics.median, zip(*times, strict=True))
    again, *_ = measured("rla", scratch / "all", scratch / "root-0", scalars)
    report.figure(f"{folders:,} folders", f"{scalars:,} scalars")
    report.figure("EventAccumulator", f"{board:.1f} s of CPU, {board_wall:.1f} s on the clock")
    report.figure("rla import", f"{own:.1f} s of CPU, {own_wall:.1f} s on the clock")
    report.figure("rla import again, with nothing new", f"{again:.1f} s of CPU")
    report.target("rla import against EventAccumulator", own / board, at_most=0.5)

    count = sum(write_folder(scratch / "few", seed) for seed in range(folders // 10))
    *_, few = measured("rla", scratch / "few", scratch / "root-few", count)
    report.figure(f"peak memory, {folders // 10:,} and {folders:,} folders", f"{few:.0f} MB and {memory:.0f} MB")
    report.target("memory for ten times the folders", memory / few, at_most=1.15)
    peaks = []
    for name, steps in (("long", 50 * STEPS), ("longer", 500 * STEPS)):
        count = write_folder(scratch / name, 0, steps)
        peaks.append(measured("rla", scratch / name, scratch / f"root-{name}", count)[-1])
    report.figure(f"peak memory, one file of {count // 10:,} and {count:,}", "{:.0f} MB and {:.0f} MB".format(*peaks))
    report.target("memory for a file ten times as long", peaks[1] / peaks[0], at_most=1.15)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folders", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3, help="the times are medians of so many")
    parser.add_argument("--time", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.time:
        way, source, root = arguments.time
        time_here(way, Path(source), Path(root))
    else:
        report = Report("Importing event folders")
        with tempfile.TemporaryDirectory(prefix="rla-import-speed-") as scratch:
            measure(report, Path(scratch), arguments.folders, arguments.rounds)
        report.exit()
