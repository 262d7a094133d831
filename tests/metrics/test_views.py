import errno
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla import logger
from rla.metrics.views import csv_view
from rla.metrics.views.json_view import JsonView
from rla.store import liveness
from tests.support import QUIET, board, csv_rows, json_rows, manifest, steps_in_every_view, wait_until, warnings_in


def test_a_new_key_widens_the_csv_at_once():
    run = rla.start("task")
    run.log({"a": 1})
    run.log({"a": 2, "b": 3})
    assert (run.log_dir / "progress.csv").read_bytes().startswith(b"time-step,timestamp,a,b\r\n")
    assert [(row["a"], row["b"]) for row in csv_rows(run)] == [("1", ""), ("2", "3")]


def test_steps_may_go_backwards(tester, project):
    for step in (5, 6, -1, 2):
        tester.time_step_holder.set_time(step)
        logger.record("a", 1.0)
        logger.dump()
    tester.finish()
    assert steps_in_every_view(project.only_run(), "a") == [5, 6, -1, 2]


@given(
    st.lists(
        st.dictionaries(
            st.sampled_from(["a", "b", 'c"', "d\r\n", "e,"]),
            st.text('x",\r\n', min_size=1).map("x".__add__) | st.integers(0, 9),
            min_size=1,
        ),
        max_size=8,
    ),
    st.booleans(),
)
def test_the_csv_holds_every_cell_however_it_was_widened(logged, is_deferred):
    with tempfile.TemporaryDirectory() as root, pytest.MonkeyPatch.context() as patch:
        if is_deferred:
            patch.setattr(csv_view, "_ALLOWANCE_BYTES", 0)
        with rla.start("task", root=root, config={"LOG_USED": "csv"}) as run:
            for values in logged:
                run.log(values)
        cells = [{key: cell for key, cell in list(row.items())[2:] if cell} for row in csv_rows(run)]
    assert cells == [{key: str(value) for key, value in values.items()} for values in logged]


def test_late_keys_cost_few_rewrites(monkeypatch):
    rewritten, replace = [], os.replace
    monkeypatch.setattr(os, "replace", lambda a, b: (rewritten.append(os.path.getsize(a)), replace(a, b)))
    with rla.start("task", config={"LOG_USED": "csv"}) as run:
        for step in range(10_000):
            run.log({"a": 0.1, f"key{step // 20}": 1.0})
        assert len(csv_rows(run)) == 10_000
    assert sum(rewritten) < 5 * (run.log_dir / "progress.csv").stat().st_size
    assert all(row[f"key{step // 20}"] == "1.0" for step, row in enumerate(csv_rows(run)))


def test_a_csv_that_cannot_be_replaced_costs_one_warning(project, monkeypatch, capsys):
    def locked(source, target):
        if Path(target).name == "progress.csv":
            raise PermissionError(errno.EACCES, "in use by another process")
        return replace(source, target)

    replace = os.replace
    with rla.start("task") as run:
        run.log({"a": 0})
        monkeypatch.setattr(os, "replace", locked)
        for step in range(1, 50):
            run.log({"a": step, "b": step})
        monkeypatch.setattr(os, "replace", replace)
    assert len(warnings_in(capsys.readouterr().err)) == 1
    assert steps_in_every_view(project.only_run(), "a") == list(range(50))
    assert steps_in_every_view(project.only_run(), "b") == list(range(1, 50))


def test_the_disk_fills_and_later_frees(project, on_small_disk):
    project.script("""
        run = rla.start("task", root="disk/runs")
        for step in range(900):
            if step == 100:
                with open("disk/filler", "wb", buffering=0) as filler:
                    filler.write(bytes(4 << 20))
            if step == 600:
                os.remove("disk/filler")
            logger.logkvs({"a": step / 7} | ({"late": 1} if step > 300 else {}))
            logger.dump(step)
            logger.info("message", step)
    """)
    (warning,) = warnings_in(on_small_disk().stderr)
    assert "No space left" in warning
    run = project.only_run()
    assert steps_in_every_view(run, "a") == list(range(900))
    assert len(json_rows(run, "metrics.jsonl")) == 900
    assert (run.log_dir / "log.txt").read_text().count("message") == 900
    assert (run.log_dir / "warn.txt").read_text() == warning + "\n"


@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda path: path.write_text("short"), lambda path: path.write_text("long" * 999)]
)
def test_views_that_someone_changed_are_rebuilt(project, harm):
    with rla.start("task", config=QUIET) as run:
        run.log({"a": 0})
        for path in [*run.log_dir.glob("progress.*"), *run.log_dir.glob("tb/events/*")]:
            harm(path)
        run.log({"a": 1})
    assert steps_in_every_view(project.only_run(), "a") == [0, 1]


def test_ctrl_c_in_the_middle_of_a_row_leaves_the_views_whole(project, monkeypatch):
    def interrupted(self, row, end):
        self._file.write(b"{half")
        raise KeyboardInterrupt

    with rla.start("task", config=QUIET) as run:
        run.log({"a": 0})
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(JsonView, "add", interrupted)
            run.log({"a": 1})
        run.log({"a": 2})
    assert steps_in_every_view(project.only_run(), "a") == [0, 1, 2]


def test_a_background_failure_is_reported_and_nothing_hangs(project):
    result = project.script("""
        from rla.store import liveness
        from rla.metrics.log_folder import LogFolder
        liveness.HEARTBEAT_SECONDS = 0.01
        run = rla.start("task")
        LogFolder.flush = lambda self: 1 / 0
        while not (run.log_dir / "warn.txt").read_text():
            time.sleep(0.01)
        time.sleep(0.1)
    """).run()
    (warning,) = warnings_in(result.stderr)
    assert "ZeroDivisionError" in warning
    assert project.only_run().status == "finished"


def test_log_used_and_exclude_choose_the_views(project, capsys):
    with rla.start("bare", config={"LOG_USED": "csv"}) as run:
        run.log({"a": 1})
    assert {path.name for path in run.log_dir.iterdir() if path.stat().st_size} >= {"metrics.jsonl", "progress.csv"}
    assert not (run.log_dir / "tb").exists() and not (run.log_dir / "progress.json").exists()
    assert capsys.readouterr().out == ""

    views = ["stdout", "log", "csv", "json", "tensorboard"]
    with rla.start("task") as run:
        for view in views:
            logger.record(f"not_{view}", 1.0, exclude=view)
        logger.record("nowhere", 1.0, exclude=views)
        logger.dump()
    seen = [
        capsys.readouterr().out,
        (run.log_dir / "log.txt").read_text(),
        csv_rows(run)[0],
        json_rows(run)[0],
        board(run).Tags()["scalars"],
    ]
    for view, shown in zip(views, seen, strict=True):
        assert [other for other in views if f"not_{other}" not in shown] == [view]
        assert "nowhere" not in shown
    assert rla.runs("runs", "task")[0].metrics().shape == (1, 8)


def test_the_heartbeat_keeps_the_summary_current(monkeypatch):
    monkeypatch.setattr(liveness, "HEARTBEAT_SECONDS", 0.02)
    run = rla.start("task", config=QUIET)
    first = manifest(run)["heartbeat"]
    for step in range(300):
        run.log({"a": [3, float("nan"), -2, None, 1][step % 5]} | ({"b": "text"} if step % 2 == 0 else {}))
    wait_until(lambda: manifest(run)["summary"].get("a", {}).get("count") == 300)
    assert manifest(run)["heartbeat"] > first
    assert manifest(run)["summary"] == {
        "a": {"count": 300, "last": 1, "step": 299, "min": -2, "max": 3, "non_finite": 60, "non_finite_from": 1},
        "b": {"count": 150, "last": "text", "step": 298},
    }
