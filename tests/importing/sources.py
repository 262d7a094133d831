"""Logs to import, and ways to read them back."""

from pathlib import Path

import rla
from rla.metrics import events

START = 1_700_000_000.25


def scalar(tag, step, value, start=START):
    event = events.Event(wall_time=start + step / 100, step=step)
    events.add_value(event, tag, value)
    return event


def restart(step):
    return events.Event(wall_time=START + 50, step=step, session_log={"status": "START"})


def framed(content):
    return b"".join(events.framed(event.SerializeToString()) for event in content)


def write_events(folder, content, number=0):
    path = Path(folder, f"events.out.tfevents.{int(START) + number}.host")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(framed(content))
    return path


def write_losses(folder, steps, start=START, number=0):
    return write_events(folder, [scalar("loss", step, step / 2, start) for step in steps], number)


def curves(run):
    """By key, each step and value. Also checks the manifest's summary."""
    from rla.stored.reading.sources import read_rows

    found = {}
    for row in read_rows(run.log_dir / "metrics.jsonl"):
        for key in list(row)[2:]:
            found.setdefault(key, []).append((row["time-step"], row[key]))
    assert {key: facts["count"] for key, facts in run.summary.items()} == {key: len(found[key]) for key in found}
    return found


def by_name(root="runs"):
    runs = {run.name: run for run in rla.runs(root)}
    assert len(runs) == len(rla.runs(root))
    return runs
