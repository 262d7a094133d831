import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import rla
from rla import logger
from rla.errors import ConfigError, UsageError
from tests.support import csv_rows, warnings_in


def values(row):
    return {key: value for key, value in row.items() if key != "timestamp"}


def test_before_any_run_it_prints_and_creates_nothing(project, capsys):
    logger.info("hello", 1)
    logger.record("a", 1.5)
    assert values(logger.dump()) == {"time-step": 0, "a": 1.5}
    assert rla.time_used_wrap("add", lambda a, name: a + name, 1, name=2) == 3
    out = capsys.readouterr().out
    assert "hello 1\n" in out and "| a         | 1.5" in out and "time_used/add" in out
    assert logger.get_dir() is None and not any(project.folder.iterdir())


def test_the_ways_to_record(tester):
    assert logger.logkv is logger.record is logger.record_tabular
    assert logger.dumpkvs is logger.dump is logger.dump_tabular
    for number in (1, 2.0, np.float32(6)):
        logger.logkv_mean("mean", number)
    logger.logkv_mean("replaced", 5)
    logger.record("replaced", 1.0)
    logger.logkvs({"a": 1}, prefix="p/")
    logger.log_key_value(["x", "y"], [1, 2], prefix_name="eval")
    expected = {"mean": 3.0, "replaced": 1.0, "p/a": 1, "eval/x": 1, "eval/y": 2}
    assert logger.getkvs() == expected
    assert values(logger.dump(step=np.int64(9))) == {"time-step": 9} | expected
    assert logger.dump() == {} and logger.get_time() == 0 and len(csv_rows(tester)) == 1
    logger.logkv_mean("mean", 10)
    assert logger.getkvs() == {"mean": 10}
    with pytest.raises(ConfigError, match="2 keys and 1 values"):
        logger.log_key_value("ab", [1])


def test_freq_and_moving_averages(tester, project):
    for step, number in enumerate([1, 2, math.nan, 3, 4, 5, 6]):
        logger.set_time(step)
        logger.record("sparse", step, freq=3)
        logger.ma_record_tabular("average", number, 3, ignore_nan=True)
        logger.ma_record_tabular("strict", number, 3)
        logger.dump()
    run = project.only_run()
    assert list(run.metrics("sparse")["sparse"]) == [0, 3, 6]
    assert run.metrics("average").values.tolist() == [[3, 2], [4, 3], [5, 4], [6, 5]]
    assert list(run.metrics("strict")["strict"].fillna(-1)) == [-1, -1, -1, 4, 5]


def test_a_strange_step_costs_one_warning(tester, capsys):
    for step in (1e3, "soon", None, math.nan, 2**80):
        logger.set_time(step)
        assert logger.get_time() == 1000
    assert len(warnings_in(capsys.readouterr().err)) == 1


def test_messages_levels_and_prefixes(tester, capsys):
    capsys.readouterr()
    logger.debug("hidden")
    logger.push_prefix("[ppo] ")
    logger.log("plain", 1)
    logger.record("a", 1), logger.dump()
    logger.record("b", 1), logger.dump(with_prefix=False)
    logger.pop_prefix()
    logger.backup("kept")
    logger.set_level(logger.ERROR)
    logger.info("hidden"), logger.warn("careful"), logger.error("broken")
    logger.set_level("debug")
    logger.debug("detail")
    out, err = capsys.readouterr()
    assert "[ppo] plain 1\n" in out and "\n[ppo] | a " in out and "\n| b " in out and out.endswith("kept\ndetail\n")
    assert err == "broken\n"
    log, warn, backup = (Path(tester.log_dir, f"{name}.txt").read_text() for name in ("log", "warn", "backup"))
    assert log.endswith("kept\ncareful\nbroken\ndetail\n") and "hidden" not in log + out
    assert (warn, backup) == ("careful\nbroken\n", "kept\n")
    with pytest.raises(UsageError, match="push_prefix"):
        logger.pop_prefix()


def test_configure_logs_to_a_plain_folder_and_keeps_what_is_there(project):
    project.write("out/progress.csv", "another,tool\n")
    for value in (1, 2):
        logger.configure("out", ["csv"])
        assert logger.get_dir() == f"{project.folder}/out/"
        logger.record("a", value), logger.dump()
    logger.configure()
    assert [row["a"] for row in csv_rows(SimpleNamespace(log_dir="out"))] == ["1", "2"]
    assert Path("out/progress.earlier-1.csv").read_text() == "another,tool\n"
    assert logger.get_dir() is None
    with pytest.raises(ConfigError, match="Did you mean 'csv'"):
        logger.configure("out", "cvs")


def test_it_follows_the_newest_open_run():
    with rla.start("outer") as outer:
        with rla.start("inner") as inner:
            logger.record("where", "inner"), logger.dump()
            outer.log({"where": "outer, directly"})
        logger.record("where", "outer"), logger.dump()
    assert [row["where"] for row in csv_rows(inner)] == ["inner"]
    assert [row["where"] for row in csv_rows(outer)] == ["outer, directly", "outer"]


def test_save_itr_params(project):
    with pytest.raises(UsageError, match="log_files_gen"):
        logger.save_itr_params(1, {})
    with rla.start("task") as run:
        logger.save_itr_params(12, {"policy": [1]})
        assert run.step == 0
    assert project.only_run().load_checkpoint() == (12, {"policy": [1]})


def test_a_closed_console_does_not_end_training(project):
    process = project.script("""
        rla.start("task")
        for step in range(2000):
            logger.record("a", step), logger.dump(step)
    """).spawn()
    process.stdout.close()
    process.wait()
    assert (len(project.only_run().metrics()), project.only_run().status) == (2000, "finished")
