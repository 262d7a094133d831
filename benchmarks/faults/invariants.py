"""The promises, as checks on what is on disk."""

import contextlib
from pathlib import Path

import pandas
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rla
from faults import workload
from rla.errors import CheckpointNotFoundError


def check_history(run: rla.StoredRun, at_least: int = 0) -> None:
    """At any instant, the rows are the first of an undisturbed run's, each once."""
    rows, expected = run.metrics(), workload.undisturbed(run.params["seed"])
    assert len(rows) >= at_least, f"{run} has {len(rows)} rows, but {at_least} logging calls had returned"
    assert list(rows["time-step"]) == list(range(len(rows))), f"{run} has the steps {list(rows['time-step'])}"
    assert list(rows.get("loss", [])) == expected[: len(rows)], f"{run} differs from an undisturbed run"


def check_checkpoint(run: rla.StoredRun, at_least: int = -1) -> int:
    """The newest loads, and holds its step's weights. Returns that step, or -1."""
    step = -1
    with contextlib.suppress(CheckpointNotFoundError):
        step, state = run.load_checkpoint()
        assert state["weights"].sum() == workload.undisturbed(run.params["seed"])[step], f"{run} has wrong weights"
        if "ring" in state:
            steps = range(step + 1)[-workload.RING_ROWS :]
            sums = [state["ring"][earlier % workload.RING_ROWS].sum() for earlier in steps]
            assert sums == workload.undisturbed(run.params["seed"])[steps[0] : step + 1], f"{run} has a wrong ring"
    assert step >= at_least, f"{run} had a checkpoint of step {at_least}, and now its newest is {step}"
    return step


def check_finished(run: rla.StoredRun) -> None:
    assert run.status == "finished", f"{run} is {run.status}"
    check_history(run, workload.STEPS)
    check_checkpoint(run, workload.STEPS - 1)
    steps, rows = list(range(workload.STEPS)), run.metrics()
    table = pandas.read_csv(run.log_dir / "progress.csv", float_precision="round_trip")
    assert table.to_csv() == rows.to_csv(), f"the CSV of {run} differs from its record"
    points = EventAccumulator(str(run.log_dir / "tb/events")).Reload().Scalars("loss")
    assert [point.step for point in points] == steps, f"TensorBoard does not have each step of {run} once"
    assert run.summary["loss"]["count"] == len(steps), f"the summary of {run} is off"


def check_secret(password: str, *folders: Path) -> None:
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        assert password.encode() not in path.read_bytes(), f"the password is in {path}"
