import os
import pty
import re
import time

import pytest

import rla
from rla.errors import ConfigError, UsageError
from rla.run import progress


def test_checkpoints_fall_after_each_count_and_after_the_last(project):
    with rla.start("task", keep=None) as run:
        assert [(step, run.step, rla.logger.get_time()) for step in run.steps(1e1, 4)] == [(n, n, n) for n in range(10)]
    assert project.only_run().checkpoints() == [3, 7, 9]


def test_checkpoints_by_wall_time(project, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    with rla.start("task", keep=None) as run:
        for _ in run.steps(8, checkpoint_seconds=60):
            now[0] += 25
    assert project.only_run().checkpoints() == [2, 5, 7]


def test_rows_may_use_another_axis_than_the_loop(project):
    for total in (2, 4):
        with rla.start("task", resume=total == 4 and project.only_run()) as run:
            for step in run.steps(total):
                run.log({"a": step}, step=1000 * step)
    assert project.only_run().checkpoints() == [1, 3]
    assert list(project.only_run().metrics()["time-step"]) == [0, 1000, 2000, 3000]


def test_rows_are_numbered_until_something_sets_the_step(project):
    with rla.start("task") as run:
        for step in (None, None, 10, None):
            run.log({"a": 1}, step)
    assert list(project.only_run().metrics()["time-step"]) == [0, 1, 10, 10]


def test_the_console_shows_the_latest_values_at_a_readable_rate(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_TABLES", 999)
    with rla.start("task") as run:
        for step in run.steps(1000):
            run.log({"rare": 5} if step == 500 else {"a": step})
    out = capsys.readouterr().out
    assert re.findall(r"\| (a|rare) +\| (\d+)", out) == [("a", "0"), ("a", "999"), ("rare", "5")]
    assert "\x1b" not in out and "\r" not in out


def test_a_terminal_shows_progress_and_an_eta_for_this_process_only(project):
    with rla.start("task") as run:
        run.step = 899_999
        run.checkpoint()
    project.script(f"""
        now = [0.0]
        time.monotonic = lambda: now[0]
        with rla.start("task", resume={run.record_date!r}) as run:
            for step in run.steps(900_004):
                now[0] += 30
                print("mine", step)
    """)
    controller, terminal = pty.openpty()
    project.run(stdout=terminal, env={"TERM": "xterm", "COLUMNS": "100"})
    screen = re.sub(r"\x1b\[[0-9;?]*\w", "", os.read(controller, 1 << 16).decode(errors="ignore"))
    os.close(terminal), os.close(controller)
    assert "900001/900004 30.0 s/step, ETA 0:01:30" in screen and "mine 900000" in screen


def test_the_rate_per_hour_after_a_resume_counts_only_new_epochs(tester, project, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    tester.new_saver(1), tester.save_checkpoint({})
    tester.log_files_gen(resume=tester.record_date)
    for epochs in (1000, 1005):
        now[0] += 3600
        tester.update_fph(epochs)
    assert list(project.only_run().metrics()["fph"]) == [5]


def test_misuse_is_explained():
    with rla.start("task") as run:
        for call in [
            lambda: run.steps(-1),
            lambda: run.steps(5, 0.5),
            lambda: run.log("a"),
            lambda: run.checkpoint("x"),
        ]:
            with pytest.raises(ConfigError):
                call()
        with pytest.raises(UsageError, match="already running"):
            [list(run.steps(2)) for _ in run.steps(2)]
    with pytest.raises(UsageError, match="ended"):
        run.log({"a": 1})
    with pytest.raises(ConfigError, match="'max' or 'min'"):
        rla.start("task", best="lowest")


@pytest.mark.parametrize("saves", [False, True])
def test_leaving_the_loop_with_unsaved_steps_is_pointed_out(saves, capsys):
    with rla.start("task") as run:
        run.track(state={})
        for _ in run.steps(5):
            if saves:
                run.checkpoint()
            break
    assert ("before `break`" in capsys.readouterr().err) != saves
