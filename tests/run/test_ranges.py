"""`run.steps(range(...))`."""

import contextlib
import math
import random
import shutil
import sys
import tempfile

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rla
from rla.errors import CheckpointError, ConfigError
from tests.support import REPOSITORY, history, steps_in_every_view, warnings_in

RANGES = st.builds(range, st.integers(-6, 6), st.integers(-9, 9), st.sampled_from([1, 1, 2, 3, -1, -4]))


class Stop(BaseException):
    pass


def train(*loops, root="runs", stop_at=None, every=2, **options):
    """Returns the steps of each loop. `stop_at` counts the turns of the whole run, from 1."""
    random.seed(0)
    state, steps = {"turns": 0, "weight": 0.0}, []
    options = {"config": {"LOG_USED": []}, "resume": "auto", "keep": 2} | options
    with contextlib.suppress(Stop), rla.start("task", root=root, **options) as run:
        run.track(state=state)
        for wanted in loops:
            # Like a set-up, what lies between the loops is done again on a resume.
            run.log({"between": random.random()}, step=1000 + state["turns"])
            steps.append([])
            for step in run.steps(wanted, checkpoint_every=every):
                assert run.step == step
                state["turns"] += 1
                if state["turns"] == stop_at:
                    raise Stop
                state["weight"] += step + random.random()
                run.log({"weight": state["weight"]})
                steps[-1].append(step)
    return steps


def outcome(root):
    (run,) = rla.runs(root)
    return run.status, history(run).to_csv(), run.checkpoints() and run.load_checkpoint()


@settings(max_examples=30)
@given(st.lists(RANGES | st.integers(0, 9), min_size=1, max_size=3), st.sets(st.integers(1, 12), max_size=3))
@example([range(3), range(3), range(3)], {2, 5, 6, 9})
@example([range(5, -5, -2), 4, range(2, 2), range(1, 9, 3)], {3, 7, 8, 12})
@pytest.mark.slow
def test_any_loops_with_any_stops_end_like_none(loops, stops):
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as reference:
        steps = train(*loops, root=reference)
        for wanted, yielded in zip(loops, steps, strict=True):
            assert isinstance(wanted, int) or yielded == list(wanted)
        for stop_at in sorted(stops):
            if stop_at <= sum(map(len, steps)):
                train(*loops, root=root, stop_at=stop_at)
        train(*loops, root=root)
        assert outcome(root) == outcome(reference)


@pytest.mark.parametrize(
    ("values", "saved"),
    [(range(1, 8), [3, 6, 7]), (range(0, 70, 10), [20, 50, 60]), (range(3, -11, -2), [-9, -7, -1]), (range(4, 4), [])],
)
def test_checkpoints_count_turns_and_carry_the_value(project, values, saved):
    train(values, every=3, keep=None)
    assert project.only_run().checkpoints() == saved


@pytest.mark.slow
def test_counting_down_keeps_and_resumes_the_checkpoints_saved_last(project):
    train(range(10, -10, -1), stop_at=14, config=None)
    run = project.only_run()
    assert (run.checkpoints(), run.load_checkpoint()[0]) == ([-1, 1], -1)
    with pytest.raises(Stop), rla.start("task", resume="auto") as resumed:
        assert (resumed.resumed_from, resumed.step) == (-1, -2)
        raise Stop
    assert train(range(10, -10, -1), config=None) == [list(range(-2, -10, -1))]
    assert steps_in_every_view(project.only_run(), "weight") == list(range(10, -10, -1))


def test_a_total_goes_on_after_the_range_before_it():
    assert train(range(1, 4), 6, 8, range(2)) == [[1, 2, 3], [4, 5], [6, 7], [0, 1]]


@pytest.mark.quick
def test_a_script_that_logs_on_its_own_axis_survives_kills(project):
    project.script("""
        import random
        random.seed(1)
        run = rla.start("ppo", root=sys.argv[1], resume="auto")
        state = {"global_step": 0}
        run.track(state=state)
        run.log({"eval": random.random()}, step=state["global_step"])
        run.checkpoint()
        for iteration in run.steps(range(1, 10), checkpoint_every=3):
            for _ in range(2):
                state["global_step"] += 64
                run.log({"return": random.random()}, step=state["global_step"])
            if iteration in (4, 7):
                run.checkpoint(wait=True)
            run.log({"lr": 1 - (iteration - 1) / 9}, step=state["global_step"])
            if str(iteration) in sys.argv[2:]:
                signal.raise_signal(signal.SIGKILL)
    """)
    errors = [project.run("runs", 4, status=-9), project.run("runs", 8, status=-9), project.run("runs")]
    project.run("reference")
    assert outcome("runs") == outcome("reference") and not warnings_in("".join(each.stderr for each in errors))
    assert steps_in_every_view(project.only_run(), "lr") == list(range(128, 1153, 128))
    assert project.only_run().resumes == [{"step": 4, "problems": []}, {"step": 7, "problems": []}]


def test_the_stop_may_grow_or_shrink(project):
    train(range(1, 8, 3), keep=None)
    assert train(range(1, 5, 3), resume=project.only_run(), keep=None) == [[]]
    assert train(range(1, 17, 3), resume=project.only_run(), keep=None) == [[10, 13, 16]]
    assert project.only_run().checkpoints() == [4, 7, 10, 16]


def test_a_range_of_just_the_remaining_steps_is_the_same_loop(project):
    train(range(1, 12, 2), stop_at=4, every=3)
    assert train(range(7, 12, 2), every=2, keep=None) == [[7, 9, 11]]
    assert project.only_run().checkpoints() == [5, 7, 11]


@pytest.mark.parametrize(
    ("loops", "words"),
    [
        ((range(2), range(2, 9)), r"saved in run.steps\(range\(1, 9\)\).* now run.steps\(range\(2, 9\)\)"),
        ((range(2), range(1, 9, 2)), "Only its stop may change"),
        ((range(3), range(1, 9)), r"Loop 1 of the run was run.steps\(range\(0, 2\)\)"),
        ((range(1, 9),), "Loop 1"),
        ((9,), "Loop 1"),
    ],
)
def test_a_changed_range_is_refused_and_the_run_stays_resumable(loops, words):
    train(range(2), range(1, 9), root="reference")
    train(range(2), range(1, 9), stop_at=6)
    with pytest.raises(CheckpointError, match=words):
        train(*loops)
    train(range(2), range(1, 9))
    assert outcome("runs") == outcome("reference")


def test_a_script_that_never_reaches_its_checkpoints_loop_is_told(capsys):
    train(range(2), range(5), stop_at=6)
    assert train(range(2)) == [[]]
    assert "saved in loop 2 of the run, which the script did not reach" in capsys.readouterr().err


def test_forks(project, capsys):
    train(range(2), range(10, 50, 5), keep=None)
    fork = {"fork": project.only_run(), "fork_at": 25}
    assert train(range(2), range(10, 41, 5), **fork) == [[], [30, 35, 40]]
    assert train(range(10, 41, 5), **fork) == [[30, 35, 40]]
    assert not warnings_in(capsys.readouterr().err)
    assert train(range(2), range(0, 70, 8), stop_at=10, **fork) == [[], [32, 40, 48]]
    assert "The fork goes on with the values after 25" in capsys.readouterr().err
    assert train(range(2), range(0, 70, 8), **fork) == [[], [48, 56, 64]]
    assert list(rla.runs("runs")[-1].metrics("weight")["time-step"]) == [0, 1, 10, 15, 20, 25, 32, 40, 48, 56, 64]


def test_a_later_loop_that_replaces_a_scored_checkpoint_says_so_and_does_not_take_its_score(project, capsys):
    with rla.start("task") as run:
        run.track(state={})
        for step in run.steps(range(3)):
            run.checkpoint(score=step)
        for _ in run.steps(range(3)):
            pass
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "checkpoint-2 of an earlier loop is replaced" in warning
    assert project.only_run().load_checkpoint("best")[0] == 1


def test_a_checkpoint_of_format_1_goes_on_under_a_range(project):
    shutil.copytree(REPOSITORY / "tests/format_1", project.folder, dirs_exist_ok=True)
    script = project.folder / "train.py"
    source = script.read_text()
    script.write_text(source.replace("run.steps(12,", "run.steps(range(1, 12),"))
    assert "was saved in run.steps(12)" in project.run("--seed", 1, status=1).stderr
    script.write_text(source.replace("run.steps(12,", "run.steps(range(12),"))
    project.run("--seed", 1)
    (run,), draws = rla.runs("root", "walk", where="seed == 1"), random.Random(1)
    assert steps_in_every_view(run, "position") == list(range(12))
    assert math.isclose(run.summary["position"]["last"], sum(draws.random() for _ in range(12)))


def test_a_run_that_counted_by_hand_goes_on_under_a_range():
    with pytest.raises(Stop), rla.start("task", resume="auto") as run:
        run.track(state={"turns": 2, "weight": 0.0})
        run.step = 4
        run.checkpoint()
        raise Stop
    assert train(range(2, 11, 2)) == [[6, 8, 10]]


def test_the_steps_have_a_length():
    train(range(2), range(1, 20, 2), stop_at=8)
    with rla.start("task", resume="auto") as run:
        run.track(state={})
        assert len(over := run.steps(range(2))) == 0 and list(over) == []
        steps = run.steps(range(1, 20, 2))
        assert (len(steps), next(steps), len(steps)) == (6, 9, 5)
        steps.close()
        assert (len(steps), len(run.steps(15)), len(run.steps(range(10**30)))) == (0, 5, sys.maxsize)


def test_what_is_no_range_of_steps_is_refused():
    with rla.start("task") as run:
        for wanted, words in [([1, 2], "a total or a range, not 'list'"), (range(2**62, 2**63), "below 2")]:
            with pytest.raises(ConfigError, match=words):
                run.steps(wanted)
