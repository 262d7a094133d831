import contextlib
import random
import shutil
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rla
from rla import logger
from rla.errors import ConfigError, RunNotFoundError
from tests.run.training import Stop, assert_same_outcome, train
from tests.support import QUIET, board, files_under, history, manifest, steps_in_every_view, warnings_in


@settings(max_examples=25)
@given(st.lists(st.integers(0, 19), max_size=4), st.integers(1, 8))
@pytest.mark.slow
def test_any_interruptions_end_like_none(stops, every):
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as reference:
        train(reference)
        for stop_at in sorted(stops):
            train(root, stop_at=stop_at, every=every)
        train(root, every=every)
        assert_same_outcome(root, reference)


@pytest.mark.quick
def test_log_to_150_crash_and_resume_from_100(project):
    project.script("""
        with rla.start("task", resume="auto") as run:
            for step in run.steps(200, checkpoint_every=100):
                run.log({"a": step} | ({"abandoned": 1} if step > 120 and sys.argv[1:] else {}))
                logger.get_tbx_writer().add_scalar("direct", step)
                if step == 150 and sys.argv[1:]:
                    while not rla.runs("runs")[0].checkpoints():
                        time.sleep(0.01)
                    with open(run.log_dir / "metrics.jsonl", "a") as record:
                        record.write('{"time-step":151,"time')
                    signal.raise_signal(signal.SIGKILL)
    """).run("crash", status=-9)
    assert "after step 99" in project.run().stdout
    run = project.only_run()
    assert steps_in_every_view(run, "a") == [point.step for point in board(run).Scalars("direct")] == list(range(200))
    assert [name for name, data in files_under(run.log_dir).items() if b"abandoned" in data and name != "log.txt"] == [
        "metrics.jsonl"
    ]
    assert [attempt["status"] for attempt in manifest(run)["earlier_attempts"]] == ["crashed"]


def test_a_run_without_a_checkpoint_starts_over_in_place(project, capsys):
    first = train(stop_at=3)
    second = train(config=None)
    assert (second.log_dir, second.resumed_from) == (first.log_dir, None)
    assert "from its beginning" in capsys.readouterr().out
    assert steps_in_every_view(project.only_run(), "loss") == list(range(20))


def test_auto_takes_the_newest_unfinished_run_with_equal_parameters():
    older, newer = (train(stop_at=7, resume=None).record_date for _ in range(2))
    other = train(stop_at=7, params={"lr": 2}).record_date
    dates = [train().record_date for _ in range(3)]
    assert dates[:2] == [newer, older] and dates[2] not in (newer, older, other)


def test_by_date_a_finished_run_can_be_extended_from_a_moved_root(capsys):
    date = train("first", total=10, every=10).record_date
    shutil.move("first", "runs")
    run = train(resume=date, params={"lr": 1, "note": "longer"})
    assert (run.record_date, run.resumed_from) == (date, 9)
    assert steps_in_every_view(rla.runs("runs")[0], "loss") == list(range(20))
    assert "other values for: note" in capsys.readouterr().err
    assert rla.start("task", resume=date).params == {"lr": 1, "note": "longer"}


def test_a_wrong_resume_argument_is_explained():
    date = train().record_date
    with pytest.raises(RunNotFoundError, match=date):
        rla.start("task", resume="2020/01/01/00-00-00-000000")
    with pytest.raises(ConfigError, match="'auto'"):
        rla.start("task", resume=True)


def test_rows_logged_after_a_checkpoint_within_its_step_are_kept(project):
    for stop_at in (3, 4, None):
        with pytest.raises(Stop), rla.start("task", resume="auto", config=QUIET) as run:
            for step in run.steps(6):
                logger.record("pending", step)
                if step == 2:
                    run.checkpoint()
                logger.dump()
                if step == stop_at:
                    raise Stop
            raise Stop
    assert steps_in_every_view(project.only_run(), "pending") == list(range(6))


def test_a_program_that_counts_its_own_steps(project):
    def draws(stop_at, root):
        random.seed(0)
        with pytest.raises(Stop), rla.start("task", root=root, resume="auto") as run:
            run.track(state={})
            for step in range(run.step, stop_at):
                run.log({"a": random.random()}, step=step)
                if step % 3 == 0:
                    run.checkpoint()
            raise Stop
        return rla.runs(root)[0].metrics("a").values.tolist()

    draws(5, "runs")
    assert draws(9, "runs") == draws(9, "reference")


def test_a_program_with_phases_and_an_initial_checkpoint():
    def phases(root, stop_at=None):
        torch.manual_seed(0)
        with pytest.raises(Stop), rla.start("task", root=root, resume="auto") as run:
            run.checkpoint(wait=True)
            for total in (4, 8):
                for step in run.steps(total, checkpoint_every=3):
                    if step == stop_at:
                        raise Stop
                    run.log({"a": torch.rand([])})
                run.log({"after_phase": torch.rand([])})
            raise Stop
        return rla.runs(root)[0].metrics(["a", "after_phase"]).to_csv()

    for stop_at in (1, 3, 4, 7, None):
        phases("runs", stop_at)
    assert phases("runs") == phases("reference")


def singleton(root, stop_at=None, index=None):
    tester = rla.tester
    tester.hyper_param = {"seed": 0}
    tester.configure("task", QUIET, root)
    tester.log_files_gen(resume="auto")
    tester.update_hyper_param("derived", 1)
    tester.new_saver(3)
    random.seed(0)
    step, state = (-1, {"total": 0}) if tester.resumed_from is None else tester.load_checkpoint(index)
    for step in range(step + 1, 12):  # noqa: B020
        if step == stop_at:
            tester._run.end(KeyboardInterrupt())
            return None
        tester.time_step_holder.set_time(step)
        state["total"] += random.random()
        tester.add_custom_data("totals", state["total"])
        logger.ma_record_tabular("average", state["total"], 2)
        if step % 4 == 3:
            tester.save_checkpoint(state)
        logger.dump()
    tester.finish()
    (run,) = rla.runs(root)
    return steps_in_every_view(run, "average"), list(run.metrics()["average"]), tester.get_custom_data("totals")


@pytest.mark.parametrize("index", [None, 3])
def test_the_singleton_resumes_from_the_checkpoint_it_loads(index):
    singleton("runs", stop_at=2), singleton("runs", stop_at=10)
    assert singleton("runs", index=index) == singleton("reference")


def test_changed_source_is_reported_and_both_snapshots_are_kept(project, capsys):
    model = project.write("model.py", "old")
    run = train(stop_at=6)
    train(stop_at=7)
    assert warnings_in(capsys.readouterr().err) == []
    model.write_text("new")
    train(stop_at=8), train()
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "source changed" in warning and "model.py" in warning
    assert files_under(run.code_dir) == {"model.py": b"old", "rla-resume-3/model.py": b"new"}


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("suffix", [".pt", ".rla.state", ".rla.json"])
@pytest.mark.parametrize("harm", [flip_a_byte, lambda path: path.write_bytes(path.read_bytes()[:50]), Path.unlink])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(suffix, harm, capsys):
    train("reference")
    run = train(stop_at=12)
    harm(run.checkpoint_dir / f"checkpoint-9{suffix}")
    assert train().resumed_from == 4
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "checkpoint-9" in warning and "Falling back" in warning
    assert_same_outcome("runs", "reference")
    assert list(run.checkpoint_dir.glob("damaged/*/checkpoint-9.*"))


def outcome_after_stops(program, stops):
    """`program(run, stop)` calls `stop(step)`. Returns its history once that is the same as without stops."""

    def attempt(root, stop_at):
        def stop(step):
            if step == stop_at:
                raise Stop

        with contextlib.suppress(Stop), rla.start("task", root=root, resume="auto", config=QUIET) as run:
            program(run, stop)

    for stop_at in [*stops, None]:
        attempt("runs", stop_at)
    attempt("reference", None)
    (run,), (reference,) = rla.runs("runs"), rla.runs("reference")
    assert history(run).to_csv() == history(reference).to_csv()
    return history(run)


@pytest.mark.parametrize("step", [0, None])
def test_a_checkpoint_of_the_untrained_state_skips_no_step(step):
    def program(run, stop):
        run.track(state=(state := {"updates": 0}))
        run.log({"eval": 0}, step)
        run.checkpoint(score=0)
        for each in run.steps(6):
            state["updates"] += 1
            run.log(state)
            stop(each)

    assert list(outcome_after_stops(program, [0, 2])["updates"].dropna()) == [1, 2, 3, 4, 5, 6]


def test_rows_on_another_axis_and_a_pending_mean_around_a_checkpoint():
    def program(run, stop):
        for step in run.steps(6):
            logger.logkv_mean("mean", step)
            run.checkpoint()
            run.log({"a": step}, step=100 * (step // 2))
            stop(step)
        logger.dump()

    assert outcome_after_stops(program, [0, 3])["mean"].iloc[-1] == 2.5


def test_a_phase_that_ended_by_break_is_not_entered_again():
    def program(run, stop):
        for step in run.steps(100, checkpoint_every=2):
            run.log({"phase": 1})
            if step == 2:
                break
        for step in run.steps(9, checkpoint_every=2):
            run.log({"phase": 2})
            stop(step)

    assert list(outcome_after_stops(program, [7])["phase"]) == [1] * 3 + [2] * 6


def test_a_singleton_that_saves_before_a_step_and_loads_an_opponent(tester, project):
    tester.new_saver(None)
    clock = tester.time_step_holder
    for last in (5, 8):
        while clock.get_time() < last:
            logger.record("a", 1), logger.dump()
            clock.inc_time()
            if clock.get_time() % 2 == 0:
                tester.save_checkpoint({}, score=-clock.get_time())
        tester.log_files_gen(resume=tester.record_date)
        tester.load_checkpoint("best"), tester.load_checkpoint(), tester.load_checkpoint("best")
    tester.finish()
    assert steps_in_every_view(project.only_run(), "a") == list(range(8))


def test_parameters_without_a_repr_are_compared_by_their_attributes():
    class Settings:
        def __init__(self, lr):
            self.lr = lr

    first, other, same = (train(stop_at=6, params={"lr": 1, "cfg": Settings(lr)}).record_date for lr in (1, 2, 1))
    assert first == same != other


def test_a_resume_keeps_the_runs_retention(project):
    with rla.start("task", keep=1, best="min", keep_every=3) as run:
        for step in run.steps(8):
            run.checkpoint(score=abs(step - 1))
    with rla.start("task", resume=run.record_date) as run:
        list(run.steps(9))
    assert project.only_run().checkpoints() == [1, 2, 5, 8]


def test_a_checkpoint_named_best_is_not_where_training_goes_on(tester):
    tester.new_saver(1)
    for step, name in [(4, "latest"), (6, "best")]:
        tester.time_step_holder.set_time(step)
        tester.save_checkpoint({}, checkpoint_name=name)
    tester.log_files_gen(resume=tester.record_date)
    tester.load_checkpoint(checkpoint_name="best")
    assert tester.resumed_from == tester.time_step_holder.get_time() == 4
