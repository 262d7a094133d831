import io
import json
from pathlib import Path

import pytest
import torch
from RLA.easy_log.log_tools import ArchiveLogTool, DeleteLogTool, Filter, MigrateLogTool, PrettyPlotterTool, ViewLogTool

import RLA
import rla
from RLA import experiment_data_query, single_experiment_query
from rla.errors import ConfigError, RunNotFoundError
from tests.analysis.building import OLD_DATE, OldRun, cli, copy_real_old_runs, logged
from tests.support import PASSWORD, files_under, warnings_in

SHORT, EMPTY = "2022/03/01/21-13-58-000000", "2022/03/02/08-00-00-000000"


@pytest.fixture
def old():
    """Three runs. The first has three top-level parts, and the others one."""
    OldRun("y,time-step\n1,100\n", date=SHORT), OldRun("", date=EMPTY)
    run = OldRun("y,time-step\n1,101\n").pickled({"seed": 88})
    for step in (100, 9):
        torch.save({}, run.folder("checkpoint") / f"checkpoint-{step}.pt")
    return run


def dates(root="runs", task="old"):
    return [run.record_date for run in rla.runs(root, task)]


def visible_files():
    return {name: data for name, data in files_under("runs").items() if not name.startswith(".")}


def small(bound):
    (chosen := Filter()).config(type=Filter.SMALL_TIMESTEP, timstep_bound=bound)
    return chosen


def test_deleting_counts_the_parts_and_can_be_undone(old):
    before = visible_files()
    (everything := Filter()).config(type=Filter.ALL, timstep_bound=1)
    tool = DeleteLogTool(proj_root="runs", task_table_name="old", regex="2022/03/01/21-13*", filter=everything)
    assert [tool.delete_related_log(skip_ask=True) for _ in range(2)] == [4, 0]
    assert dates() == [EMPTY]
    cli("restore")
    assert visible_files() == before


def test_short_runs_are_deleted_up_to_the_bound(old):
    OldRun("no steps here\n1\n", date="2022/03/03/00-00-00-000000")
    assert DeleteLogTool("runs", "old", "*/*/*/*", small(100)).delete_small_timestep_log(skip_ask=True) == 2
    assert dates() == [OLD_DATE, "2022/03/03/00-00-00-000000"]
    with pytest.raises(ConfigError, match="timstep_bound"):
        DeleteLogTool("runs", "old", "*", Filter()).delete_small_timestep_log(skip_ask=True)


@pytest.mark.parametrize(("answer", "removed"), [("y\n", 1), ("n\n", 0), ("", 0)])
def test_it_asks_first(old, monkeypatch, answer, removed):
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    assert DeleteLogTool("runs", "old", f"{EMPTY}*", Filter()).delete_related_log() == removed == 3 - len(dates())


def test_a_live_run_and_whatever_a_glob_does_not_name_stay(old, tester, capsys):
    assert DeleteLogTool("runs", "task", "*").delete_related_log(skip_ask=True) == 0
    assert "still running" in warnings_in(capsys.readouterr().err)[0]
    for glob in ("*21-13*", "../old/*", "2022/03/01/21-13", "2022/03/01/*/*"):
        assert DeleteLogTool("runs", "old", glob).delete_related_log(skip_ask=True) == 0
    with pytest.raises(ConfigError, match="takes all"):
        DeleteLogTool("runs", "old", "").delete_related_log(skip_ask=True)
    assert len(rla.runs("runs")) == 4


def test_archiving_and_migrating_copy(old):
    new = logged({0: 1.0}, task="old", seed=1)
    before = visible_files()
    for _ in range(2):
        ArchiveLogTool(proj_root="runs", task_table_name="old", regex="*").archive_log(skip_ask=True)
        MigrateLogTool("runs", "old", "*", target_task_table_name="paper").migrate_log(skip_ask=True)
    assert files_under("runs").items() >= before.items()
    assert {name: files_under("runs/arc")[name] for name in before} == before
    assert dates(task="paper") == dates("runs/arc") == dates()
    assert rla.Tester.load_tester(OLD_DATE, "paper", "runs").load_checkpoint()[0] == 100
    assert rla.Tester.load_tester(new.record_date, "paper", "runs").hyper_param == {"seed": 1}


def test_viewing_and_writing_parameters(old, capsys):
    (old.log / "backup.txt").write_text(f"seed: 88\nurl: ftp://me:{PASSWORD}@host\n")
    ViewLogTool("runs", "old", "2022/03/01/*").view_log(skip_ask=True)
    out = capsys.readouterr().out
    assert "seed: 88\n" in out and "has no backup.txt" in out and PASSWORD not in out
    PrettyPlotterTool("runs", "old", "*").gen_json(f"{OLD_DATE}*")
    assert [json.loads(file.read_text()) for file in Path("runs").rglob("parameter.json")] == [{"seed": 88}]


def test_queries(old):
    assert list(experiment_data_query("runs", "old", "2022/03/01/*", RLA.LOG)) == [OLD_DATE, SHORT]
    checkpoints = single_experiment_query("runs", "old", "*", RLA.CHECKPOINT)
    assert Path(checkpoints.dirname) == old.folder("checkpoint").absolute()
    assert checkpoints.all_ckps == ["checkpoint-9.pt", "checkpoint-100.pt"]
    assert single_experiment_query("runs", "old", "*", RLA.ARCHIVE_TESTER).exp_manager.hyper_param == {"seed": 88}
    assert single_experiment_query("runs", "old", OLD_DATE, RLA.HYPARAMETER).hyper_param == {"seed": 88}
    for glob, kind, error, message in [
        ("*", RLA.LOG, ConfigError, "matches 3 runs"),
        ("*", "logs", ConfigError, "Did you mean 'log'"),
        (EMPTY, RLA.CHECKPOINT, ConfigError, "another data_type"),
        ("1999/*", RLA.LOG, RunNotFoundError, f"newest run is {EMPTY}"),
    ]:
        with pytest.raises(error, match=message):
            single_experiment_query("runs", "old", glob, kind)


def test_the_real_runs():
    copy_real_old_runs()
    day = {"task_table_name": "demo_task", "regex": "2022/03/01/*"}
    assert single_experiment_query("runs", "demo_task", f"{OLD_DATE}*", RLA.CHECKPOINT).all_ckps == ["checkpoint-900"]
    ArchiveLogTool("runs", **day).archive_log(skip_ask=True)
    assert DeleteLogTool("runs", **day, filter=small(100)).delete_small_timestep_log(skip_ask=True) == 2
    assert DeleteLogTool("runs/arc", **day, filter=Filter()).delete_related_log(skip_ask=True) == 17
    PrettyPlotterTool("runs", **day).gen_json("*")
    files = Path("runs/log/demo_task").rglob("parameter.json")
    assert len([file for file in files if "input_size" in file.read_text()]) == len(dates(task="demo_task")) == 9
