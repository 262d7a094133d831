"""Loops that a resume would get wrong, and right ones that look like them."""

import contextlib
import signal
import textwrap

import pytest

import rla
from rla.run.mistakes.loops import COUNTS_FROM_THE_START, NOTHING_TRACKED
from tests.support import warnings_in


class Stop(BaseException):
    pass


@pytest.fixture
def warnings_by_start(project, capsys):
    """Runs a script until its `work()` has done 6 updates, and then again. Returns the warnings of each start."""

    def run_twice(code, resume="auto"):
        def work():
            state["updates"] += 1
            if state["updates"] == stop_at:
                raise Stop

        file, found = project.write("script.py", code), []
        for stop_at in (6, None):  # noqa: B007
            state = {"updates": 0, "left": 8}
            with contextlib.suppress(Stop), rla.start("task", resume=resume, config={"LOG_USED": []}) as run:
                exec(compile(file.read_text(), file, "exec"), {"run": run, "state": state, "work": work})
            found.append([line.removeprefix("rla: warning: ") for line in warnings_in(capsys.readouterr().err)])
        return found

    return run_twice


@pytest.mark.parametrize(
    "code",
    [
        "for step in run.steps(8, checkpoint_every=2): work()",
        "for step in run.steps(range(1, 9), checkpoint_seconds=1e-9): work()",
        "for step in run.steps(8): work(), run.checkpoint()",
    ],
)
def test_checkpoints_with_nothing_tracked(code, warnings_by_start, project):
    assert warnings_by_start(code) == [[NOTHING_TRACKED], [NOTHING_TRACKED]]
    assert [resume["problems"] for resume in project.only_run().resumes] == [[NOTHING_TRACKED]]


def test_nothing_tracked_is_said_by_the_first_checkpoint(capsys):
    with rla.start("task") as run:
        said = [bool(warnings_in(capsys.readouterr().err)) for _ in run.steps(4, checkpoint_every=2)]
    assert said == [False, False, True, False]


@pytest.mark.parametrize("resume", ["auto", None])
def test_a_stop_signal_with_nothing_tracked_matters_only_for_a_resume(resume, capsys):
    with pytest.raises(SystemExit), rla.start("task", resume=resume) as run:
        for _ in run.steps(4):
            signal.raise_signal(signal.SIGUSR1)
    assert (NOTHING_TRACKED in capsys.readouterr().err) == bool(resume)


PLAIN_LOOPS = [
    "for i in range(8):\n work(); run.log(state, step=i); run.checkpoint()",
    "for i in range(8):\n work(); run.log(state)\n if i % 2: run.checkpoint()",
    "n = 8\nrun.checkpoint()\ndef epoch(): work(), run.checkpoint()\nfor i in range(1, n + 1): epoch()",
]


@pytest.mark.parametrize("code", PLAIN_LOOPS)
def test_a_plain_loop_is_named_before_the_kill_and_after_it(code, warnings_by_start, project):
    assert warnings_by_start(f"run.track(state=state)\n{code}") == [[COUNTS_FROM_THE_START]] * 2
    assert "run.steps" in COUNTS_FROM_THE_START and "run.step," in COUNTS_FROM_THE_START
    assert [resume["problems"] for resume in project.only_run().resumes] == [[COUNTS_FROM_THE_START]]


@pytest.mark.parametrize(
    "code",
    [
        "i = 0\nwhile i < 8:\n work(); run.log(state, step=i); run.checkpoint(); i += 1",
        "print(run.step)\nfor i in range(8):\n run.step = i; work()\n if i % 4 == 3: run.checkpoint()",
    ],
)
def test_a_loop_whose_source_hides_it_is_named_when_it_repeats_steps(code, warnings_by_start):
    assert warnings_by_start(f"run.track(state=state)\n{code}") == [[], [COUNTS_FROM_THE_START]]


RIGHT_LOOPS = [
    "for i in range(run.step, 8):\n work(); run.log(state, step=i); run.checkpoint()",
    "n = run.step\nrun.log({'eval': 0}, step=0)\nfor i in range(n, 8):\n work(); run.step = i; run.checkpoint()",
    "for i in range(state['updates'], 8):\n run.step = i; run.checkpoint(); work()",
    "while state['updates'] < 8:\n for _ in range(2):\n  work(); run.log(state); run.checkpoint()",
    "for _ in range(8 - state['updates']):\n work(); run.log(state); run.checkpoint()",
    "n = state['left']\nfor _ in range(n):\n work(); state['left'] -= 1; run.log(state); run.checkpoint()",
    "for i in range(8):\n if i < state['updates']: continue\n work(); run.log(state, step=i); run.checkpoint()",
    "for i in range(8):\n if state['updates'] < 8:\n  work(); run.log(state); run.checkpoint()",
    "def train(n):\n for _ in range(n):\n  work(); run.log(state); run.checkpoint()\ntrain(8 - state['updates'])",
    "run.checkpoint()\nfor i in run.steps(8):\n for _ in range(2): work(), run.checkpoint()",
    textwrap.dedent("""
        while state["updates"] < 8:
            for episode in range(3):
                run.log({"return": 0}, step=3 * state["updates"] + episode)
            work()
            run.log(state, step=100 * state["updates"])
            run.checkpoint()
    """),
]


@pytest.mark.parametrize("code", RIGHT_LOOPS)
def test_right_loops_get_no_warning(code, warnings_by_start):
    assert warnings_by_start(f"run.track(state=state)\n{code}") == [[], []]


@pytest.mark.parametrize(
    ("code", "resume"),
    [
        ("for step in run.steps(8): work()", "auto"),
        ("run.track()\nfor step in run.steps(8, checkpoint_every=2): work()", "auto"),
        (f"run.track(state=state)\n{PLAIN_LOOPS[0]}", None),
    ],
)
def test_scripts_with_nothing_to_resume_get_no_warning(code, resume, warnings_by_start):
    assert warnings_by_start(code, resume) == [[], []]


def test_a_loop_over_seeds_is_not_the_runs_loop(capsys):
    for seed in range(2):
        with rla.start("task", {"seed": seed}, resume="auto") as run:
            run.track(state={})
            run.checkpoint()
    assert not warnings_in(capsys.readouterr().err)


def test_a_script_that_dropped_its_range_is_told_that_its_checkpoints_were_skipped(project, capsys):
    with rla.start("task") as run:
        run.track(state={})
        list(run.steps(range(1, 3)))
    with rla.start("task", resume=project.only_run()) as run:
        run.track(state={})
        run.step = 3
        run.checkpoint()
    assert "no longer calls" in capsys.readouterr().err
