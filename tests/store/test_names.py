import re
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla.errors import ConfigError
from rla.store import lease, paths
from tests.support import manifest

MOMENT = datetime(2026, 1, 2, 3, 4, 5, 6)


def assert_legal(name):
    assert len(name.encode()) <= paths.MAX_NAME_BYTES
    assert not re.search(r'[<>:"/\\|?*\[\]\x00-\x1f]|[. ]$', name)


@given(st.text(st.characters()), st.lists(st.tuples(st.text(), st.text(st.characters()) | st.lists(st.integers()))))
def test_any_label_gives_a_legal_name_that_starts_with_the_time(host, labels):
    name = paths.run_name(MOMENT, host, labels)
    assert_legal(name)
    assert paths.parse_record_date(f"2026/01/02/{name}") == MOMENT


@given(st.datetimes())
def test_record_dates_round_trip(moment):
    assert paths.parse_record_date(paths.format_record_date(moment)) == moment


def test_names_that_differ_only_in_the_overflow_stay_distinct():
    first, second = (paths.run_name(MOMENT, "host", [("note", "x" * 5000 + end)]) for end in "ab")
    assert first != second


def test_awkward_parameters_give_one_directory_inside_the_root(project):
    params = {"hidden": [64, 64], "env": "ALE/Pong-v5", "note": "../../x"} | {
        f"long_{i}" * 5: "é" * 50 for i in range(40)
    }
    with rla.start("task", params, name_by=params) as run:
        assert_legal(run.log_dir.name)
        assert "&hidden=(64,64)&env=ALE_Pong-v5&note=.._.._x&" in run.log_dir.name
        assert run.log_dir.parent == project.root / "log/task" / run.record_date[:10]
    assert manifest(run)["params"] == project.only_run().params == params


@pytest.mark.parametrize("task", ["", "..", "a/../../b", "/etc", None])
def test_a_task_name_cannot_leave_the_root(task, project):
    with pytest.raises(ConfigError, match="task name"):
        rla.start(task)
    assert not project.root.exists()


@pytest.mark.parametrize("task", ["atari/pong", "env:v1?", "2026", "nul", "中文 task"])
def test_odd_task_names_are_found_again(task):
    rla.start(task).finish()
    assert [run.task for run in rla.runs("runs")] == [run.task for run in rla.runs("runs", task)] == [task]


def test_runs_that_start_in_the_same_microsecond_get_different_dates(monkeypatch):
    monkeypatch.setattr(lease, "datetime", type("Frozen", (), {"now": lambda: MOMENT}))
    dates = [rla.start("task", {"seed": seed}, name_by="seed").record_date for seed in range(3)]
    assert dates == [f"2026/01/02/03-04-05-00000{n}" for n in (6, 7, 8)]


def test_processes_racing_for_one_date_each_get_their_own(project):
    project.script("""
        import datetime, multiprocessing
        from rla.store import lease
        lease.datetime = type("Frozen", (), {"now": lambda: datetime.datetime(2026, 1, 1)})
        def start(seed):
            barrier.wait()
            rla.start("task", {"seed": seed}, name_by="seed", config={"LOG_USED": []})
        context = multiprocessing.get_context("fork")
        barrier = context.Barrier(12)
        workers = [context.Process(target=start, args=(seed,)) for seed in range(12)]
        [worker.start() for worker in workers], [worker.join() for worker in workers]
    """).run()
    runs = rla.runs(project.root)
    assert len({run.record_date for run in runs}) == len({run.params["seed"] for run in runs}) == 12
    assert {run.status for run in runs} == {"finished"}
