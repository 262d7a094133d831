"""The runs of a batch resume together, each as a run of its own would."""

import contextlib
import pickle
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rla
from rla.errors import ConfigError
from tests.support import (
    QUIET,
    edit_manifest,
    files_under,
    history,
    manifest,
    steps_in_every_view,
    wait_for_line,
    warnings_in,
)

SCRIPT = """
    import numpy as np
    with rla.start_many("ppo", {"env": "a"}, over={"seed": range(3)}, resume="auto", root=sys.argv[1]) as runs:
        runs.log({"set-up": 1})
        rngs = [np.random.default_rng(run.params["seed"]) for run in runs]
        runs.track_variables()
        for chunk in runs.steps(6, checkpoint_every=2):
            runs.log_series({"x": [rng.random(4) for rng in rngs]}, range(4 * chunk, 4 * chunk + 4))
            if os.environ.get("WAIT_AT") == str(chunk):
                print("waiting", flush=True)
                sys.stdin.read()
"""


class Stopped(Exception):
    pass


def train(root, stop_at=None, over=None, total=6, params=None, **options):
    """Rows are lost to a resume just as after a kill, since no checkpoint is saved on the way out."""
    options = {"resume": "auto", "root": root, "config": QUIET} | options
    with rla.start_many("ppo", params, over=over or {"seed": range(3)}, **options) as runs:
        runs.log({"set-up": 1})
        state = {"x": np.arange(3.0)}
        runs.track(state=state)
        for step in runs.steps(total, checkpoint_every=2):
            state["x"] = state["x"] * 1.5 + [run.params["seed"] for run in runs]
            runs.log(state)
            if step == stop_at:
                raise Stopped
    return runs


def stop(root, at, **options):
    with pytest.raises(Stopped):
        train(root, at, **options)
    return rla.runs(root)


def histories(root):
    return [history(run).to_csv() for run in rla.runs(root)]


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    root = tmp_path_factory.mktemp("straight")
    train(root)
    return histories(root)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, "crashed"), (signal.SIGTERM, "interrupted")])
def test_a_signal_costs_no_run_anything(project, number, status):
    project.script(SCRIPT).run("straight")
    process = project.spawn("runs", env={"WAIT_AT": "2"}, stdin=subprocess.PIPE)
    wait_for_line(process, "waiting")
    assert [run.status for run in rla.runs(project.root)] == ["running"] * 3
    process.send_signal(number)
    process.communicate()
    assert [(run.status, run.step) for run in rla.runs(project.root)] == [(status, 11)] * 3
    assert not warnings_in(project.run("runs").stderr)
    assert histories(project.root) == histories(project.folder / "straight")
    for run in rla.runs(project.root):
        assert steps_in_every_view(run, "x") == list(range(24))
        assert steps_in_every_view(run, "set-up") == [0]
        assert [attempt["status"] for attempt in manifest(run)["earlier_attempts"]] == [status]


def test_kills_while_the_runs_are_made_leave_no_stray_one(project):
    killer = """
    def kill_before_rename(event, arguments):
        if event == "os.rename" and str(arguments[1]).endswith(os.environ.get("KILL_BEFORE", "nothing")):
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(kill_before_rename)
    """
    project.script(killer + SCRIPT).run("straight")
    for target, count in (("members.json", 0), ("&seed=1", 1)):
        project.run("runs", env={"KILL_BEFORE": target}, status=-9)
        assert len(rla.runs(project.root)) == count
    assert not warnings_in(project.run("runs").stderr)
    assert histories(project.root) == histories(project.folder / "straight")
    assert not list(project.root.rglob(".*-*-*"))


def test_other_machines_see_the_heartbeat_of_the_batch(tmp_path):
    with rla.start_many("ppo", over={"seed": [0]}, root=tmp_path, config=QUIET) as runs:
        (batch,) = (tmp_path / "log/ppo/rla-batch").glob("*/*/*/*")
        elsewhere, long_ago = {"machine": "other", "pid": 1}, "2020-01-01T00:00:00+00:00"
        edit_manifest(runs[0], process=elsewhere, heartbeat=long_ago)
        edit_manifest(SimpleNamespace(log_dir=batch), process=elsewhere)
        assert rla.runs(tmp_path)[0].status == "running"
        edit_manifest(SimpleNamespace(log_dir=batch), heartbeat=long_ago)
        assert rla.runs(tmp_path)[0].status == "crashed"


ACTIONS = st.lists(
    st.sampled_from(["all", "one", "own step", "series", "logger", "checkpoint"]), min_size=1, max_size=4
)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(ACTIONS, st.lists(st.integers(0, 3), max_size=2).map(sorted), st.booleans())
def test_each_run_stores_what_a_run_of_its_own_would(tmp_path_factory, actions, stops, has_loop):
    def work(handle, members, stop_at):
        handle.track(state=(state := {"n": 0}))
        for step in handle.steps(4, checkpoint_every=2) if has_loop else range(state["n"], 4):
            if not has_loop:
                handle.step = step
            state["n"] += 1
            for action in actions:
                if action == "all":
                    handle.log({"all": state["n"]})
                elif action == "one":
                    for member in members:
                        member.log({"one": member.params["seed"] + state["n"]})
                elif action == "own step":
                    for member in members:
                        member.log({"own": state["n"]}, step=step * member.params["seed"])
                elif action == "series":
                    for member in members:
                        member.log_series({"series": [member.params["seed"], state["n"]]}, [step, step])
                elif action == "logger":
                    rla.logger.record("logger", state["n"])
                    rla.logger.dump(step)
                else:
                    handle.checkpoint()
            if step == stop_at:
                raise Stopped

    many, single = (tmp_path_factory.mktemp("runs") for _ in range(2))
    options = {"resume": "always", "config": {"LOG_USED": ["csv"], "SYSTEM_METRICS": False}}
    for stop_at in [*stops, None]:
        try:
            with rla.start_many("ppo", over={"seed": [1, 2]}, root=many, **options) as runs:
                work(runs, runs, stop_at)
        except Stopped:
            pass
        try:
            with rla.start("ppo", {"seed": 1}, root=single, **options) as run:
                work(run, [run], stop_at)
        except Stopped:
            pass
        assert histories(many)[:1] == histories(single)


def test_each_run_is_cut_back_at_its_own_step(tmp_path):
    for stop_at in (2, None):
        options = {"over": {"seed": [0, 1]}, "root": tmp_path, "resume": "auto", "config": QUIET}
        with contextlib.suppress(Stopped), rla.start_many("a", **options) as runs:
            runs.track(state=(state := {"n": 0}))
            while state["n"] < 3:
                state["n"] += 1
                steps = np.array([10, 20]) * state["n"]
                runs.log({"x": state["n"]}, step=steps)
                if state["n"] == stop_at:
                    raise Stopped
                runs.checkpoint()
                runs.log({"eval": 1})
    for key in ("x", "eval"):
        assert [steps_in_every_view(run, key) for run in rla.runs(tmp_path)] == [[10, 20, 30], [20, 40, 60]]


def test_numbered_rows_go_on_from_each_runs_own_count(tmp_path):
    for _ in range(2):
        with pytest.raises(Stopped), rla.start_many("a", over={"seed": [0, 1]}, root=tmp_path, resume="auto") as runs:
            runs.track()
            runs.log({"x": 1})
            runs[1].log({"x": 1})
            runs.checkpoint()
            runs.log({"x": 0})
            raise Stopped
    assert [list(run.metrics()["time-step"]) for run in rla.runs(tmp_path)] == [[0, 1, 2], [0, 1, 2, 3, 4]]


def test_a_batch_without_a_checkpoint_starts_over_in_place(tmp_path, straight):
    dates = [run.record_date for run in stop(tmp_path, 0)]
    assert [run.record_date for run in train(tmp_path)] == dates
    assert histories(tmp_path) == straight


@pytest.mark.parametrize("over", [{"seed": [0, 2, 1]}, {"seed": range(3), "lr": [1]}])
def test_other_values_of_over_are_another_batch(tmp_path, over):
    stored = stop(tmp_path, 2)
    before = files_under(stored[0].log_dir)
    with pytest.raises(ConfigError, match="Put over back as it was"):
        train(tmp_path, over=over, resume=stored[1].record_date)
    train(tmp_path, over=over)
    assert [run.status for run in rla.runs(tmp_path)] == ["failed"] * 3 + ["finished"] * 3
    assert files_under(stored[0].log_dir) == before


def test_the_order_of_the_keys_of_over_counts(tmp_path):
    stop(tmp_path, 2, over={"seed": range(3), "lr": [1]})
    assert train(tmp_path, over={"lr": [1], "seed": range(3)}).resumed_from is None


def test_a_run_of_its_own_never_continues_one_of_a_batch(tmp_path):
    stop(tmp_path, 2)
    with rla.start("ppo", {"seed": 1}, root=tmp_path, resume="auto") as run:
        assert run.resumed_from is None
    assert len(rla.runs(tmp_path)) == 4


def test_a_resume_by_any_runs_date_inherits_and_keeps_assignments(tmp_path, straight):
    with pytest.raises(Stopped), rla.start_many("b", {"env": "a"}, over={"seed": [0, 1]}, root=tmp_path) as runs:
        runs[1].params["size"] = 7
        raise Stopped
    with rla.start_many("b", over={"seed": [0, 1]}, root=tmp_path, resume=runs[1].record_date) as again:
        assert [run.params for run in again] == [{"env": "a", "seed": 0}, {"env": "a", "seed": 1, "size": 7}]
    assert [run.params for run in rla.runs(tmp_path)] == [run.params for run in again]


def test_always_passes_through_a_finished_batch_and_may_change_extends_it(tmp_path, straight):
    train(tmp_path, total=4, params={"total": 4})
    before = files_under(tmp_path)
    assert train(tmp_path, total=4, params={"total": 4}, resume="always").resumed_from == 3
    assert files_under(tmp_path) == before
    train(tmp_path, params={"total": 6}, may_change="total")
    assert histories(tmp_path) == straight
    assert [run.params["total"] for run in rla.runs(tmp_path)] == [6] * 3


def test_a_fork_branches_every_run_from_its_own_parent(tmp_path, straight):
    parents = train(tmp_path, keep=None)
    with pytest.raises(ConfigError, match="that of 3 runs, and over makes 2"):
        train(tmp_path, over={"seed": [0, 1]}, fork=parents[0].record_date)
    with pytest.raises(ConfigError, match="differ in 'seed', so the fork cannot inherit it"):
        train(tmp_path, over={"lr": [1, 2, 3]}, fork=parents[0].record_date)
    options = {"over": {"seed": [0, 1, 7]}, "fork": parents[2].record_date, "fork_at": 1}
    stop(tmp_path, 4, **options)
    train(tmp_path, **options)
    assert histories(tmp_path)[:5] == straight + straight[:2]
    forks = rla.runs(tmp_path)[3:]
    assert [fork.parent["record_date"] for fork in forks] == [parent.record_date for parent in parents]
    assert [fork.parent["params_changed"] for fork in forks] == [{}, {}, {"seed": 2}]
    assert list(forks[2].metrics("x")["x"][:3]) == [5, 9.5, 21.25]


def test_a_run_that_is_away_for_a_while_loses_no_row(tmp_path, straight, capsys):
    root = tmp_path / "runs"
    log_dir = stop(root, 2)[0].log_dir
    shutil.move(log_dir, tmp_path / "away")
    stop(root, 4)
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "1 of the batch's 3 runs" in warning and "seed=0" in warning
    assert not log_dir.exists()
    shutil.move(tmp_path / "away", log_dir)
    stop(root, 4)
    train(root)
    assert not warnings_in(capsys.readouterr().err)
    assert histories(root) == straight
    assert steps_in_every_view(rla.runs(root)[0], "x") == list(range(6))


def test_a_run_that_is_away_serves_workers_and_gets_its_files_back(tmp_path):
    def start(stop_at):
        options = {"over": {"seed": [0, 1]}, "root": tmp_path / "runs", "resume": "auto", "config": QUIET}
        with contextlib.suppress(Stopped), rla.start_many("a", **options) as runs:
            runs.track()
            for step in runs.steps(6, checkpoint_every=2):
                attached = pickle.loads(pickle.dumps(runs[1]))
                attached.log({"seed": attached.params["seed"]})
                runs[1].log_image("frame", np.full((2, 2, 3), step, np.uint8))
                (runs[1].results_dir / "latest.txt").write_text(str(step))
                (runs[1].results_dir / f"{step}.txt").touch()
                if step == stop_at:
                    raise Stopped
        return runs

    log_dir = start(2)[1].log_dir
    shutil.move(log_dir, tmp_path / "away")
    start(4)
    shutil.move(tmp_path / "away", log_dir)
    start(None)
    run = rla.runs(tmp_path / "runs")[1]
    assert list(run.metrics("seed")["seed"]) == [1] * 6
    wanted = {"latest.txt", *(f"{step}.txt" for step in range(6)), *(f"{step}-frame.png" for step in range(6))}
    assert files_under(run.results_dir).keys() == wanted


def test_a_lost_list_of_runs_is_made_again_and_a_lost_batch_is_reported(tmp_path, straight, capsys):
    stop(tmp_path, 2)
    (listed,) = tmp_path.rglob("members.json")
    listed.unlink()
    stop(tmp_path, 5)
    assert not warnings_in(capsys.readouterr().err)
    assert histories(tmp_path) == straight
    shutil.rmtree(listed.parent)
    train(tmp_path)
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "these are new runs" in warning


def test_a_run_that_is_moved_by_hand_while_it_trains_stops_no_other(tmp_path, capsys):
    root, options = tmp_path / "runs", {"over": {"seed": [0, 1]}, "resume": "auto", "config": QUIET}
    with pytest.raises(Stopped), rla.start_many("ppo", root=root, **options) as runs:
        runs.track()
        for step in runs.steps(6, checkpoint_every=1):
            runs.log({"x": step})
            if step == 1:
                shutil.move(runs[0].log_dir, tmp_path / "away")
            elif step == 4:
                raise Stopped
    (warning,) = warnings_in(capsys.readouterr().err)
    assert f"{runs[0].log_dir} is gone" in warning and not runs[0].log_dir.exists()
    shutil.move(tmp_path / "away", runs[0].log_dir)
    with rla.start_many("ppo", root=root, **options) as runs:
        runs.track()
        for step in runs.steps(6):
            runs.log({"x": step})
    (warning,) = warnings_in(capsys.readouterr().err)
    assert runs[0].record_date in warning and "gap" in warning
    assert [steps_in_every_view(run, "x") for run in rla.runs(root)] == [[0, 1, 4, 5], list(range(6))]


def test_once_all_runs_are_deleted_a_start_makes_new_ones(tmp_path, straight):
    for run in stop(tmp_path, 2):
        shutil.rmtree(run.log_dir)
    assert train(tmp_path).resumed_from is None
    assert histories(tmp_path) == straight


def test_a_damaged_manifest_is_written_anew_and_a_short_record_is_reported(tmp_path, capsys):
    stored = stop(tmp_path, 2)
    (stored[0].log_dir / "run.json").write_bytes(b"")
    (stored[1].log_dir / "metrics.jsonl").write_bytes(b"")
    train(tmp_path)
    (warning,) = warnings_in(capsys.readouterr().err)
    assert stored[1].record_date in warning and "gap" in warning
    assert [steps_in_every_view(run, "x")[0] for run in rla.runs(tmp_path)] == [0, 2, 0]


def test_check_compares_each_runs_rows(project):
    project.script(SCRIPT)
    command = [sys.executable, "-m", "rla", "check", "--", sys.executable, "train.py", "runs"]
    exact = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    assert exact.returncode == 0, exact.stdout + exact.stderr
    project.script(SCRIPT.replace("runs.track_variables()", "runs.track(first=rngs[:2])"))
    wrong = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    assert wrong.returncode == 1 and "x of runs[2]" in wrong.stdout, wrong.stdout + wrong.stderr
