"""Loops that are retried, ended early, skipped or run again at a prompt."""

import contextlib
import itertools
import random
import signal
import tempfile
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

import rla
from rla.errors import UsageError
from tests.support import QUIET, history, warnings_in

KILLED = -signal.SIGKILL


class Stop(BaseException):
    pass


def steps_of(run):
    return list(run.metrics("x")["time-step"])


# Retries

RETRIES = {
    "while": """
        while True:
            try:
                train()
                break
            except RuntimeError:
                pass
    """,
    "flag": """
        is_done = False
        while not is_done:
            try:
                train()
                is_done = True
            except RuntimeError:
                pass
    """,
    "for": """
        for attempt in range(3):
            try:
                train()
            except RuntimeError:
                continue
            else:
                break
    """,
    "handler": """
        try:
            train()
        except RuntimeError:
            train()
    """,
    "suppress": """
        import contextlib
        while True:
            with contextlib.suppress(RuntimeError):
                train()
                break
    """,
    "helper": """
        def attempt():
            try:
                train()
                return True
            except RuntimeError:
                return False
        while not attempt():
            pass
    """,
    "two loops": """
        while True:
            try:
                for step in run.steps(3):
                    run.log({"x": step})
                train()
                break
            except RuntimeError:
                pass
    """,
}


@pytest.mark.parametrize(
    ("retry", "loop"),
    [
        ("while", "run.steps(100, 10)"),
        ("flag", "run.steps(range(100), 10)"),
        *((retry, "run.steps(100, 10)") for retry in ("handler", "suppress", "helper", "two loops")),
        ("for", "(bar := tqdm(run.steps(100, 10)))"),
    ],
)
def test_a_retried_loop_goes_on_to_its_end_after_a_kill(project, retry, loop):
    code = f"""
        from tqdm import tqdm
        run = rla.start("task", resume="auto")
        run.track(state={{}})
        def train():
            for step in {loop}:
                if step == 5 and sys.argv[1:]:
                    raise RuntimeError
                if step == 35 and sys.argv[1:]:
                    run.checkpoint(wait=True)
                    os.kill(os.getpid(), signal.SIGKILL)
                run.log({{"x": step}})
    """
    project.script(textwrap.dedent(code) + textwrap.dedent(RETRIES[retry]))
    (warning,) = warnings_in(project.run("fail", status=KILLED).stderr.replace("rla:", "\nrla:"))
    assert "step 5 was cut short" in warning and "run.step = 5" in warning
    assert "warning" not in project.run().stderr
    assert project.only_run().status == "finished"
    assert steps_of(project.only_run()) == [step for step in range(100) if step not in (5, 35)]


def test_setting_the_step_repeats_one_that_raised(project, capsys):
    failures = {0, 5}
    with rla.start("task", config=QUIET) as run:
        run.track(state={})
        while True:
            try:
                for step in run.steps(8):
                    if step in failures:
                        failures.remove(step)
                        raise RuntimeError
                    run.log({"x": step})
                break
            except RuntimeError:
                run.step = step
    assert steps_of(project.only_run()) == list(range(8))
    assert not warnings_in(capsys.readouterr().err)


def phases(leave, stop_at=None):
    seen = []
    with contextlib.suppress(Stop), rla.start("task", config=QUIET, resume="auto") as run:
        run.track(state={})
        waiting = ["b", "a"]
        while waiting:
            phase = waiting.pop()
            try:
                for step in run.steps(range(6), checkpoint_every=1):
                    if (phase, step) == stop_at:
                        raise Stop
                    if (phase, step) == ("a", 2):
                        if leave == "raise":
                            raise RuntimeError
                        break
                    seen.append(f"{phase}{step}")
            except RuntimeError:
                pass
    return seen


@pytest.mark.parametrize("leave", ["break", "raise"])
def test_the_next_phase_is_no_retry(leave, capsys):
    assert phases(leave, stop_at=("b", 4)) == ["a0", "a1", "b0", "b1", "b2", "b3"]
    assert phases(leave) == ["b4", "b5"]
    assert not warnings_in(capsys.readouterr().err)


@pytest.mark.parametrize("leave", ["break", "raise RuntimeError"])
@pytest.mark.parametrize("at_a_prompt", [False, True])
def test_an_unrelated_break_makes_no_retry_of_the_next_phase(project, leave, at_a_prompt):
    project.script(f"""
        {"sys.ps1 = '>>> '" * at_a_prompt}
        run = rla.start("task")
        def batches():
            for step in run.steps(range(4)):
                yield step
        for phase in range(2):
            try:
                for step in batches():
                    run.log({{"x": step}})
                    if (phase, step) == (0, 1):
                        {leave}
            except RuntimeError:
                pass
            if phase > 5:
                break
        run.finish()
    """)
    assert "cut short" not in project.run().stderr
    assert list(project.only_run().metrics("x")["x"]) == [0, 1, 0, 1, 2, 3]


# Ending early


@pytest.mark.parametrize(
    ("ending", "wrap"),
    [
        *((ending, "{}") for ending in ("run.end_loop()", "run.checkpoint(); run.end_loop(); break")),
        *(("run.end_loop(); break", wrap) for wrap in ("{}", "(bar := tqdm({}))", "(step for step in {})")),
    ],
)
def test_a_loop_that_was_ended_is_not_entered_again(project, ending, wrap):
    project.script(f"""
        from tqdm import tqdm
        state = {{"sum": 0}}
        run = rla.start("task", resume="auto")
        run.track(state=state)
        for step in {wrap.format("run.steps(100, checkpoint_every=50)")}:
            state["sum"] += step
            run.log({{"x": step}})
            if step == 7:
                {ending}
        if sys.argv[1:]:
            os.kill(os.getpid(), signal.SIGKILL)
        run.log({{"result": state["sum"]}})
    """)
    assert not warnings_in(project.run("kill", status=KILLED).stderr + project.run().stderr)
    run = project.only_run()
    assert (run.status, run.checkpoints(), steps_of(run)) == ("finished", [7], list(range(8)))
    assert list(run.metrics("result")["result"]) == [28]


def early(root, loops, stop_at=None, **options):
    """`loops` has, for each, what it is over and after how many turns it is ended."""
    random.seed(0)
    state = {"turns": 0, "weight": 0.0}
    with (
        contextlib.suppress(Stop),
        rla.start("task", root=root, config={"LOG_USED": []}, resume="auto", **options) as run,
    ):
        run.track(state=state)
        for wanted, last in loops:
            for step in run.steps(wanted, checkpoint_every=2):
                state["turns"] += 1
                if state["turns"] == stop_at:
                    raise Stop
                state["weight"] += random.random()
                run.log({"x": state["weight"]})
                if step == last:
                    run.end_loop()
        if stop_at:
            raise Stop
    return state


@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(0, 12)), min_size=1, max_size=3),
    st.booleans(),
    st.integers(1, 12),
)
def test_loops_that_end_early_resume_exactly_from_any_turn(sizes, are_ranges, stop_at):
    totals = itertools.accumulate(size for size, _ in sizes)
    loops = [(range(size) if are_ranges else total, last) for (size, last), total in zip(sizes, totals, strict=True)]
    with tempfile.TemporaryDirectory() as whole, tempfile.TemporaryDirectory() as stopped:
        early(stopped, loops, stop_at)
        assert early(stopped, loops) == early(whole, loops)
        assert history(rla.runs(stopped)[0]).to_csv() == history(rla.runs(whole)[0]).to_csv()


def test_a_higher_total_does_not_undo_the_end_but_a_fork_does(project):
    early("runs", [(10, 3)], stop_at=99)
    assert early("runs", [(20, None)])["turns"] == 4
    assert early("forks", [(10, None)], fork=project.only_run())["turns"] == 10


def test_end_loop_needs_a_loop():
    with rla.start("task") as run, pytest.raises(UsageError, match="none is running"):
        run.end_loop()


# Loops without steps


@pytest.mark.parametrize("second", [10, 20])
def test_a_total_that_is_already_reached_is_pointed_out(second, capsys):
    with rla.start("task") as run:
        assert [[*(step for step in run.steps(total))] for total in (20, second)] == [list(range(20)), []]
    (warning,) = warnings_in(capsys.readouterr().err)
    assert f"run.steps({second}) has no steps" in warning and f"run.steps({20 + second})" in warning


@pytest.mark.parametrize("consume", [list, tuple, sorted, lambda steps: [*steps]])
def test_a_list_of_the_steps_is_pointed_out(consume, capsys):
    with rla.start("task") as run:
        assert list(consume(run.steps(20))) == list(range(20))
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "made into a list" in warning


@pytest.mark.parametrize(
    "consume",
    [
        lambda steps: [str(step) for step in steps],
        lambda steps: list(map(str, steps)),
        lambda steps: [str(step) for step in tqdm(steps)],
        lambda steps: [str(next(steps)) for _ in range(len(steps))],
        lambda steps: [str(step) for step in itertools.islice(steps, 3)],
    ],
)
def test_other_ways_to_take_the_steps_are_not(consume, capsys):
    with rla.start("task") as run:
        assert consume(run.steps(3)) == ["0", "1", "2"]
        assert [str(step) for step in run.steps(5)] == ["3", "4"]
    assert "warning" not in capsys.readouterr().err


# Code between skipped loops


@pytest.mark.parametrize(
    ("between", "is_warned"),
    [
        ("pass", False),
        ("print(f'phase {phase}'); run.log({'done': phase}); rate = 0.1 * phase", False),
        ("open(f'{phase}.txt', 'w').write(str(state))", True),
        ("state['rate'] = phase", True),
        ("json.dumps(state)", True),
        ("state |= dict(rate=phase)", True),
        ("print(state, file=log)", True),
        ("goal = random.random()", True),
        ("rate = math.exp(-phase); rate *= 2; later = lambda: json.dumps(state); print(state.get('sum'))", False),
        ("run.is_replaying or open(f'{phase}.txt', 'w').write(str(state))", False),
    ],
)
@pytest.mark.parametrize("place", ["after", "before", "in a function"])
def test_code_between_skipped_loops_gets_one_warning(project, between, is_warned, place):
    project.script(f"""
        import json, math, random
        state, log = {{"sum": 0}}, sys.stdout
        run = rla.start("task", resume="auto")
        run.track(state=state)
        print(run.resumed_from)
        def train(phase):
            global state
            for step in run.steps(10 * phase, checkpoint_every=1):
                state["sum"] += 1
                assert step < 25 or not sys.argv[1:]
            {between if place == "in a function" else "pass"}
        for phase in (1, 2, 3):
            {between if place == "before" else "pass"}
            train(phase)
            {between if place == "after" else "pass"}
        json.dumps("after the last loop")
    """)
    assert not warnings_in(project.run("fail", status=1).stderr)
    assert ["run.is_replaying" in warning for warning in warnings_in(project.run().stderr)] == [True] * is_warned


def test_is_replaying_holds_until_training_goes_on():
    def attempt(stop_at):
        seen = []
        with contextlib.suppress(Stop), rla.start("task", config=QUIET, resume="auto") as run:
            run.track(state={})
            seen.append(run.is_replaying)
            for total in (2, 4, 6):
                for step in run.steps(total, checkpoint_every=1):
                    assert not run.is_replaying
                    if step == stop_at:
                        raise Stop
                seen.append(run.is_replaying)
        return seen

    assert attempt(5) == [False, False, False]
    assert attempt(None) == [True, True, True, False]


def halving(root, kill_at=None):
    """Before, between and after its loops, it changes its state under a guard and saves."""
    state, points = {"weight": 1.0}, itertools.count(1)

    def reach():
        if next(points) == kill_at:
            raise Stop

    def halve(run):
        if not run.is_replaying:
            state["weight"] /= 2
            run.checkpoint()
        reach()

    with contextlib.suppress(Stop), rla.start("task", root=root, config=QUIET, resume="auto") as run:
        run.track(state=state)
        halve(run)
        for total in (2, 4):
            for _ in run.steps(total, checkpoint_every=2):
                state["weight"] += 1
                reach()
            halve(run)
            halve(run)
        if kill_at:
            raise Stop
    return state


@given(st.lists(st.integers(1, 10), min_size=1, max_size=3))
def test_guarded_code_that_a_checkpoint_holds_runs_once(kills):
    with tempfile.TemporaryDirectory() as root:
        for kill_at in kills:
            halving(root, kill_at)
        assert halving(root) == {"weight": ((1 / 2 + 2) / 4 + 2) / 4}


def test_is_replaying_stays_false_in_a_loop_that_the_script_counts():
    for stop_at in (3, None):
        with contextlib.suppress(Stop), rla.start("task", config=QUIET, resume="auto") as run:
            run.track(state={})
            for step in range(run.step, 6):
                run.step = step
                assert not run.is_replaying
                run.checkpoint()
                if step == stop_at:
                    raise Stop
    assert run.resumed_from == 3


# At a prompt

CELL = """
for step in run.steps({wanted}, checkpoint_every=100):
    if step == 3 and mishaps:
        mishaps.pop()()
    run.log({{"x": step}})
"""


def in_ipython(project, mishap, *cells):
    first = f"import rla, signal\nrun = rla.start('task', resume='auto')\nrun.track()\nmishaps = [lambda: {mishap}]"
    program = f"""
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        for cell in {[first, *cells, "run.finish()"]!r}:
            shell.run_cell(cell, store_history=True)
    """
    return project.script(program).run(env={"IPYTHONDIR": str(project.folder.parent / "ipython")})


@pytest.mark.parametrize("wanted", ["8", "range(8)"])
def test_in_ipython_the_loop_goes_on_after_ctrl_c(project, wanted):
    cell = CELL.format(wanted=wanted)
    result = in_ipython(project, "signal.raise_signal(signal.SIGINT)", cell, cell)
    assert "stopped by SIGINT with 4 steps" in result.stdout and not warnings_in(result.stderr)
    assert (project.only_run().status, steps_of(project.only_run())) == ("finished", list(range(8)))


def test_in_ipython_a_second_ctrl_c_ends_the_step_and_not_the_session(project):
    cell = CELL.format(wanted=8)
    result = in_ipython(project, "[signal.raise_signal(signal.SIGINT) for _ in 'ab']", cell, "run.step = 3", cell)
    assert "KeyboardInterrupt" in result.stdout
    assert (project.only_run().status, steps_of(project.only_run())) == ("finished", list(range(8)))


@pytest.mark.parametrize("holds_iterator", [False, True])
@pytest.mark.parametrize("repeats", [False, True])
def test_in_ipython_a_step_that_raised_is_repeated_or_named(project, holds_iterator, repeats):
    cell = CELL.format(wanted=8)
    if holds_iterator:
        cell = cell.replace("for step in ", "steps = ").replace("100):", "100)\nfor step in steps:")
    result = in_ipython(project, "1 / 0", cell, "run.step = 3" if repeats else "", cell)
    assert ["run.step = 3" in warning for warning in warnings_in(result.stderr)] == [True] * (not repeats)
    assert steps_of(project.only_run()) == [step for step in range(8) if repeats or step != 3]


def test_in_ipython_the_first_cell_again_resumes_the_run(project):
    start = "run = rla.start('task', resume='auto')\nrun.track()"
    cell = CELL.format(wanted=8).replace("100", "2")
    result = in_ipython(project, "1 / 0", cell, start, cell)
    assert "after step 1" in result.stdout and not warnings_in(result.stderr)
    assert (project.only_run().status, steps_of(project.only_run())) == ("finished", list(range(8)))


def test_a_schedulers_signal_also_stops_the_next_loop(project):
    project.script("""
        run = rla.start("task")
        run.track()
        for total in (5, 10):
            try:
                for step in run.steps(total):
                    run.log({"x": step})
                    signal.raise_signal(signal.SIGTERM)
            except SystemExit:
                print("caught")
    """)
    assert project.run().stdout.count("caught") == 2
    assert (project.only_run().status, steps_of(project.only_run())) == ("interrupted", [0])
