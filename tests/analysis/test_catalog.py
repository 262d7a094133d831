import pickle
import shutil

import pytest

import rla
from rla.errors import RunNotFoundError
from tests.support import edit_manifest, files_under, warnings_in


@pytest.fixture
def dates():
    runs = [rla.start(task, {"n": n}) for n, task in enumerate(["b", "a", "b"])]
    for run in runs:
        run.log({"x": 1.0}), run.log({"y": 2}), run.log({}), run.finish()
    return [run.record_date for run in runs]


def test_runs_come_oldest_first_and_can_be_narrowed(dates):
    runs = rla.runs("runs")
    assert [(run.record_date, run.task, run.params["n"]) for run in runs] == list(
        zip(dates, "bab", range(3), strict=True)
    )
    assert isinstance(runs[1:], rla.Runs) and len(runs[1:]) == 2
    assert [run.params["n"] for run in rla.runs("runs", task="b")] == [0, 2]
    for pattern, count in [
        (dates[1], 1),
        (dates[1][:4] + "/*", 3),
        (dates[1][:4], 3),
        ("1999/*", 0),
        (f"{dates[0]}_*", 1),
    ]:
        assert len(rla.runs("runs", date=pattern)) == count


def test_metrics(dates, capsys):
    run = rla.runs("runs")[0]
    assert list(run.metrics().columns) == ["time-step", "timestamp", "x", "y"]
    assert run.metrics(["y", "x"]).fillna(-1).values.tolist() == [[0, -1, 1], [1, 2, -1]]
    assert run.metrics("y").to_dict("list") == {"time-step": [1], "y": [2]}
    assert run.metrics("xx").empty and "Did you mean 'x'" in capsys.readouterr().err


def test_looking_changes_nothing_and_runs_no_pickle(monkeypatch):
    with rla.start("task") as run:
        run.checkpoint()
    before = files_under("runs")
    for name in ["load", "loads", "Unpickler"]:
        monkeypatch.delattr(pickle, name)
    (stored,) = rla.runs("runs")
    assert (stored.status, stored.params, stored.checkpoints(), len(stored.metrics())) == ("finished", {}, [0], 0)
    assert files_under("runs") == before


def test_a_damaged_run_hides_no_other(dates, capsys):
    first, second, _ = rla.runs("runs")
    (first.log_dir / "run.json").write_text("{")
    edit_manifest(second, format_version=99)
    assert [run.record_date for run in rla.runs("runs")] == dates[2:]
    warnings = warnings_in(capsys.readouterr().err)
    assert len(warnings) == 2 and "Upgrade rla" in warnings[1]


def test_roots_can_be_merged(dates):
    rla.start("a", root="other").finish()
    shutil.copytree("runs", "other", dirs_exist_ok=True)
    assert len(rla.runs("other")) == 4


def test_a_wrong_root_or_task_is_explained(dates, project, capsys):
    with pytest.raises(RunNotFoundError, match="does not exist"):
        rla.runs("nowhere")
    assert not rla.runs("runs/log") and not rla.runs("runs", task="bb")
    err = capsys.readouterr().err
    assert f"Did you mean {project.root}?" in err and "Did you mean 'b'?" in err
