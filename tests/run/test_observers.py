import tempfile
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rla
from rla import logger
from rla.errors import ConfigError
from rla.store import liveness
from tests.run.training import train
from tests.support import QUIET, manifest, warnings_in

HOOKS = ["on_start", "on_row", "on_rewind", "on_save", "on_heartbeat", "before_end", "on_end"]


class Diary(rla.Observer):
    def __init__(self, events, name=""):
        for hook in HOOKS:
            setattr(self, hook, lambda *arguments, hook=hook: events.append((name + hook, *arguments)))


class Mirror(rla.Observer):
    def __init__(self):
        self.rows = []

    def on_row(self, row):
        self.rows.append(row)

    def on_rewind(self, step, rows):
        self.rows = list(rows)


def test_each_event_reaches_the_observers_in_their_order():
    events = []
    with rla.start(
        "task", {"lr": 1, "api_key": "s3cr3t-k3y-0123456789"}, observers=[Diary(events, "a "), Diary(events, "b ")]
    ) as run:
        run.log({"x": 1}, step=4)
        run.checkpoint(wait=True)
        logger.record("pending", 2)
    order = ["on_start", "on_row", "on_save", "before_end", "on_row", "on_end"]
    assert [event[0] for event in events] == [f"{name} {hook}" for hook in order for name in "ab"]
    start, row, save, before_end, last_row, end = (event[1:] for event in events[::2])
    assert start == (run.log_dir, manifest(run)["params"]) and "s3cr3t" not in str(start)
    assert (row[0]["time-step"], row[0]["x"], last_row[0]["pending"]) == (4, 1, 2)
    assert (save, before_end, end) == ((4,), ("finished",), ("finished",))


def test_the_end_is_on_disk_when_an_observer_hears_of_it(project):
    class Reader(rla.Observer):
        def before_end(self, status):
            logger.record("last", 1)

        def on_end(self, status):
            self.seen = status, project.only_run().status, len(project.only_run().metrics())

    with pytest.raises(ZeroDivisionError), rla.start("task", observers=(reader := Reader())):
        raise ZeroDivisionError
    assert reader.seen == ("failed", "failed", 1)


@settings(max_examples=15)
@given(st.lists(st.integers(0, 19), max_size=3))
def test_an_observer_can_keep_an_exact_copy_through_any_resumes(stops):
    mirrors = [Mirror(), Mirror()]
    with tempfile.TemporaryDirectory() as root:
        for stop_at in [*sorted(stops), None]:
            train(root, stop_at=stop_at, observers=mirrors)
        stored = [
            {key: value for key, value in row.items() if value == value}
            for row in rla.runs(root)[0].metrics().to_dict("records")
        ]
    assert mirrors[0].rows == mirrors[1].rows
    assert [row | {"timestamp": 0} for row in mirrors[0].rows] == [row | {"timestamp": 0} for row in stored]


def test_an_observer_cannot_change_the_row_for_others():
    class Thief(rla.Observer):
        def on_row(self, row):
            row.clear()

    with rla.start("task", observers=[Thief(), mirror := Mirror()]):
        logger.record("x", 1)
        assert logger.dump()["x"] == 1
    assert mirror.rows[0]["x"] == 1


@pytest.mark.parametrize("hook", HOOKS)
def test_an_observer_that_raises_costs_one_warning(project, hook, capsys, monkeypatch):
    monkeypatch.setattr(liveness, "HEARTBEAT_SECONDS", 0.01)
    was_called = threading.Event()

    def fail(*arguments):
        was_called.set()
        raise RuntimeError("broken")

    train(stop_at=12)
    events, broken = [], rla.Observer()
    setattr(broken, hook, fail)
    with rla.start("task", {"lr": 1}, config=QUIET, resume="auto", observers=[broken, Diary(events)]) as run:
        rla.logger.save_itr_params(10, {})
        run.log({"x": 1}), run.log({"x": 2})
        logger.record("pending", 1)
        assert hook != "on_heartbeat" or was_called.wait(60)
        while hook == "on_heartbeat" and (hook,) not in events:
            was_called.wait()
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "fail raised RuntimeError('broken')" in warning
    assert hook in [event[0] for event in events]
    stored = project.only_run()
    assert stored.status == "finished" and list(stored.metrics("pending")["pending"]) == [1]
    assert rla.Tester.load_tester(stored.record_date, "task", "runs").time_step_holder.time == run.step


def test_ctrl_c_in_a_last_hook_is_raised_once_the_run_is_whole(project):
    class Interrupted(rla.Observer):
        def before_end(self, status):
            raise KeyboardInterrupt

    events = []
    with pytest.raises(KeyboardInterrupt), rla.start("task", observers=[Interrupted(), Diary(events)]):
        logger.record("pending", 1)
    assert [event[0] for event in events[-3:]] == ["before_end", "on_row", "on_end"]
    assert (project.only_run().status, len(project.only_run().metrics())) == ("finished", 1)


def test_the_singleton_takes_observers_too():
    rla.tester.configure("task")
    rla.tester.log_files_gen(observers=[mirror := Mirror()])
    logger.record("x", 1), logger.dump()
    assert mirror.rows[0]["x"] == 1


@pytest.mark.parametrize("wrong", [[Mirror], Mirror, [print], "csv", 3])
def test_what_is_no_observer_is_refused_before_anything_is_made(project, wrong):
    with pytest.raises(ConfigError, match=r"instances of a subclass of rla\.Observer"):
        rla.start("task", observers=wrong)
    assert not project.root.exists()


def test_an_observer_may_call_back_into_its_run(project, capsys):
    class Busy(rla.Observer):
        def on_row(self, row):
            run.log({"echo": 1})

        def on_save(self, step):
            run.checkpoint()

        def before_end(self, status):
            run.finish()
            run.checkpoint()

    with rla.start("task", config=QUIET, observers=[Busy()]) as run:
        run.log({"x": 1}, step=4)
    stored = project.only_run()
    assert (stored.status, stored.checkpoints(), len(stored.metrics("echo"))) == ("finished", [4], 1)
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "would wait for itself" in warning


def test_an_observer_whose_only_method_is_misspelt_is_refused():
    with pytest.raises(ConfigError, match="on_row, "):
        rla.start("task", observers=[type("Typo", (rla.Observer,), {"on_rows": print})()])
