"""Runs that only look short, and runs of which only parts are left."""

import json
import shutil
from pathlib import Path

import pytest

import rla
from tests.analysis.building import OldRun, cli, logged
from tests.support import PASSWORD, files_under


def test_a_run_whose_clock_was_set_back_is_not_short():
    assert logged([(0, 1.0), (4999, 2.0), (0, 3.0)]).step == 4999
    assert "nothing is removed" in cli("rm", "--fewer-steps", 10, "--yes").output


@pytest.mark.parametrize(
    ("rows", "words"), [("900,[1, 2]\n", "line 3: more cells"), ('1,"a\n900,b\n', "line 3: a quote")]
)
def test_a_run_with_rows_that_cannot_be_read_is_not_short(rows, words):
    OldRun("time-step,y\n0,a\n" + rows)
    output = cli("rm", "--fewer-steps", 10, "--yes").output
    assert "nothing is removed" in output and words in output


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{")], ids=["missing", "torn"])
def test_a_damaged_run_is_measured_removed_and_restored(damage):
    run, healthy = logged({0: 1.0}), logged({0: 1.0})
    damage(run.log_dir / "run.json")
    before = files_under("runs/log")
    assert json.loads(cli("du", "--json").stdout)[0]["runs"] == 2
    cli("rm", run.record_date, "--yes")
    assert [path.parent for path in Path("runs/log").absolute().rglob("metrics.jsonl")] == [healthy.log_dir]
    cli("restore")
    assert files_under("runs/log") == before


def test_an_old_pickle_without_its_logs_is_loaded_and_scrubbed_but_not_short():
    old = OldRun().pickled({"lr": 0.5})
    shutil.rmtree("runs/log")
    assert rla.Tester.load_tester(old.date, old.task, "runs").hyper_param == {"lr": 0.5}
    assert "nothing is removed" in cli("rm", "--fewer-steps", 10, "--yes").output
    cli("repair", "--scrub-passwords", "--yes")
    assert PASSWORD.encode() not in old.archive.read_bytes()


def test_an_archive_and_a_checkpoint_load_without_the_logs(tester):
    tester.save_checkpoint([1, 2], {"eps": 0.5})
    tester.finish()
    shutil.rmtree("runs/log")
    loaded = tester.load_tester(tester.record_date, "task", "runs")
    assert (loaded.load_checkpoint(), loaded.get_custom_data("eps")) == ((0, [1, 2]), 0.5)


def test_compare_takes_the_last_value_logged_and_averages_seeds_that_a_label_spells_out():
    for algo, seed in [("a", 1), ("a", 2), ("b", 1), ("b", 2)]:
        logged([(5, 0.0), (2, 0.0), (2, float(seed))], algo=algo, seed=seed, exp_name=f"{algo}_s{seed}")
    assert list(rla.runs("runs").scores("y", "algo").values()["algo=a"]["all"]) == [1, 2]
    output = cli("compare", "y").stdout
    assert "algo=a" in output and "exp_name" not in output


def test_a_run_that_is_still_arriving_is_not_taken_for_an_old_one(capsys):
    (arriving := Path("runs/log/task/2026/01/01/00-00-00-000000_node1_/tb")).mkdir(parents=True)
    arriving.with_name(".0123.rla-part").touch()
    old = OldRun(label="_192.0.2.1_")
    assert [run.record_date for run in rla.runs("runs")] == [old.date]
    assert "on its way" in capsys.readouterr().err
