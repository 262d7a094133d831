"""The runs of a batch, to whatever reads stored runs."""

import json
import shutil
import signal
import sys

import pytest
from RLA.easy_log.exp_loader import ExperimentLoader
from RLA.query_tool import experiment_data_query

import rla
from rla.errors import RunNotFoundError, UsageError
from rla.lab import Experiment
from tests.batch.stored import SCRIPT, assert_whole, command, expected, train
from tests.viewer.asking import Viewer


def test_a_member_shows_what_its_batch_holds(project):
    train(stop_at=3)
    runs = train(each_step=lambda runs, step: rla.logger.info(f"at step {step}"))
    run, date = runs[1], runs[1].batch["record_date"]
    assert run.batch == {"record_date": date, "index": 1, "size": 3}
    assert run.checkpoints() == [4, 5] and run.resumes == [{"step": 2, "problems": []}]
    assert_whole(run)

    shown = json.loads(command("show", run.record_date, "--json"))
    assert (shown["batch"], shown["checkpoints"], shown["resumes"]) == (run.batch, {"checkpoint": [4, 5]}, run.resumes)
    assert "at step 5" in command("tail", "--log", run.record_date)
    assert len(json.loads(command("ls", date, "--json"))) == 3
    assert "rla-batch" not in command("ls") + command("du", "--each") + command("ls", "--task", "tsak")
    assert not rla.runs("runs", "task/rla-batch")
    everything = sum(file.stat().st_size for file in project.root.glob("[a-z]*/**/*") if file.is_file())
    assert [(row["runs"], row["total"]) for row in json.loads(command("du", "--json"))] == [(3, everything)]

    viewer = Viewer()
    about = viewer.ask("about", run=run)
    assert [row[1] for row in about["checkpoints"]] == [4, 5] and about["resumes"] == run.resumes
    assert ["batch", f"{date}, at index 1 of 3 runs"] in about["facts"]
    assert "at step 5" in viewer.ask("log", run=run)["lines"]
    assert viewer.ask("root")["tasks"] == [["task", 3]]

    last = expected(1)[-1]
    assert rla.Tester.load_tester(run.record_date, "task", "runs").load_checkpoint()[1]["state"]["x"][1] == last
    assert Experiment("task", __file__).start_replay()[1]["state"]["x"][1] == last
    assert len(experiment_data_query("runs", "task", "*", "checkpoint")[run.record_date].all_ckps) == 2
    (loader := ExperimentLoader()).config("task", run.record_date, "runs")
    assert loader.load_from_record_date()[1]["state"]["x"][1] == last
    rla.tester.configure("other", data_root="runs"), rla.tester.log_files_gen()
    with pytest.raises(UsageError, match="start_many"):
        loader.fork_log_files()


def test_without_its_batch_a_member_keeps_its_rows_and_names_the_remedy(project):
    run = train()[0]
    shutil.rmtree(project.root / "log/task/rla-batch")
    for look in (run.load_checkpoint, run.checkpoints, lambda: run.code_dir, lambda: run.resumes):
        with pytest.raises(RunNotFoundError, match=f"{run.batch['record_date']}.*rla pull"):
            look()
    assert list(run.metrics("x")["x"]) == expected(0)
    assert "rla pull" in command("show", run.record_date) and "rla pull" in command("resume", "latest", status=1)
    assert "rla pull" in Viewer().ask("about", run=run)["checkpoint_problem"]


def test_the_viewer_notices_a_batch_that_logs_only_text():
    def look(runs, step):
        if step == 0:
            catalog = Viewer().site.catalog
            assert catalog.refresh() and not catalog.refresh()
            rla.logger.info("news")
            assert catalog.refresh()
            assert [run.status for run in catalog.runs] == ["running"] * 3

    train(stop_at=1, each_step=look)


def test_resume_and_rerun_take_the_whole_batch(project, capfd):
    project.script(SCRIPT).run(env={"KILL_AT": "3"}, status=-signal.SIGKILL)
    runs = rla.runs("runs")
    assert {run.status for run in runs} == {"crashed"}
    command("mv", runs[1].record_date, "--to", "other", "--yes")
    command("rm", runs[0].record_date, "--yes")
    assert "3 runs of its batch" in command("resume", runs[1].record_date)
    assert "cannot be found" in capfd.readouterr().err
    command(*command("restore").partition("with: rla ")[2].splitlines()[0].split())
    runs = rla.runs("runs")
    assert [run.status for run in runs] == ["finished"] * 3
    for run in runs:
        assert_whole(run)
    assert "train.py" in Viewer().ask("sources", run=runs[1])["names"]
    assert "Source: the same" in command("diff", runs[0].record_date)

    output = command("rerun", runs[2].record_date)
    assert "All 3 runs" in output and "match exactly: 18 values" in output
    assert len(rla.runs("runs")) == 6 and "warning" not in capfd.readouterr().err


def test_a_sweep_lists_the_members_and_fails_them_with_its_trial(project):
    project.script(SCRIPT + "    sys.exit(3)")
    project.run(
        "rla", "sweep", "--name", "s", "--grid", "a=1", "--", sys.executable, "train.py", program="-m", status=1
    )
    runs = rla.runs("runs", where="sweep == 's'")
    assert [run.status for run in runs] == ["failed"] * 3
    (trial,) = json.loads(command("sweep", "status", "s", "--json"))["trials"]
    assert (trial["runs"], trial["step"]) == ([run.record_date for run in runs], 5)
