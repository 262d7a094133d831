import signal
import sys

import psutil
import pytest

import rla
from rla.check.clocks import Clocks
from tests.check.checking import check, scratch, spawn_check
from tests.support import files_under, wait_until

SET_UP = """
    import numpy as np
    np.random.seed(0)
    run = rla.start("task", resume="auto")
    weights = np.zeros(3)
"""
STEP = """
        weights += np.random.normal(size=3)
        run.log({"sum": weights.sum()})
"""
TRACKED = SET_UP + "    run.track(weights=weights)\n"


def test_an_endless_loop_over_a_range_is_cut_short_and_really_killed(project):
    project.script("""
    open("pids", "a").write(f"{os.getpid()}\\n")
    def main():
        import numpy as np
        run = rla.start("task", resume="auto")
        rng, total, last_time, name = np.random.default_rng(0), 0.0, time.time(), f"run {os.getpid()}"
        unused, buffer = np.random.default_rng(), np.empty(500)
        run.track_variables()
        try:
            for step in run.steps(range(10, 10**12, 5), checkpoint_every=10**9):
                total, buffer[step // 5 - 2] = total + rng.normal(), step
                run.log({"total": total, "took": time.time() - last_time})
                last_time = time.time()
        finally:
            open("unwound", "w")
    main()
    """)  # fmt: skip
    output = check(project, "--steps", 40, status=0)
    assert "checkpoint of step 120, and resumed up to step 205" in output and "17 values of total." in output
    assert "--ignore: took." in output and "last_time" in output and "Caution" not in output
    pids = [int(pid) for pid in (project.folder / "pids").read_text().split()]
    assert len(pids) == 4 and not any(map(psutil.pid_exists, pids))
    assert not (project.folder / "unwound").exists() and not project.root.exists()


LEFTOVERS = """
import numpy as np
open("starts", "a").write(".")
run = rla.start("task", resume="auto")
# As numpy.empty does: the part that is not written yet is the same in most starts, and not in all.
buffer = np.full(100, float(len(open("starts").read()) == ODD_START))
seen = np.zeros(100)
run.track(buffer=buffer, seen=seen)
for count, step in enumerate(run.steps(40, checkpoint_every=10)):
    buffer[step], seen[step] = step, SEEN
    run.log({"step_squared": step**2})
"""


@pytest.mark.parametrize("odd_start", [1, 2, 3])
def test_an_array_whose_unwritten_part_differs_in_any_one_start_is_left_out(project, odd_start):
    project.script(LEFTOVERS.replace("ODD_START", str(odd_start)).replace("SEEN", "step"))
    output = check(project, status=0)
    assert "Equal at the end: seen." in output and "differs without a kill too: buffer." in output


def test_such_an_array_hides_no_other_difference(project):
    project.script(LEFTOVERS.replace("ODD_START", "3").replace("SEEN", "count"))
    assert "The final state differs in: seen." in check(project, status=1)


def test_the_kill_waits_until_learning_has_begun(project):
    project.script(TRACKED + """
    velocity = np.zeros(3)
    for step in run.steps(10**9):
        if step >= 15_000:
            velocity += np.random.normal(size=3)
            weights += velocity
        if step % 100 == 0:
            run.log({"sum": weights.sum()})
    """)  # fmt: skip
    assert "  velocity: not tracked" in check(project, status=1)
    assert "Caution: weights had not changed by the kill" in check(project, "--steps", 500, status=0)


def test_a_kill_just_before_learning_begins_is_not_taken_for_one_after(project):
    project.script(TRACKED + """
    for step in run.steps(100):
        weights += step == 99
        run.log({"draw": np.random.normal()})
    """)  # fmt: skip
    assert "Caution: weights had not changed by the kill" in check(project, status=0)


def test_a_script_that_logs_nothing_is_checked_by_its_state(project):
    project.script(TRACKED + "    for _ in run.steps(9):\n        weights += np.random.normal()")
    output = check(project, status=0)
    assert "No metric was compared" in output and "Equal at the end: weights." in output


@pytest.mark.parametrize(("duration", "status"), [("0 if run.resumed_from is None else 1", 0), ("len(seen)", 1)])
def test_a_time_on_which_the_straight_starts_agree_counts_only_if_state_was_lost(project, duration, status):
    project.script(TRACKED + f"""
    seen = []
    for step in run.steps(20):
        seen += [step] * {status}
        run.log({{"duration": {duration}}})""" + STEP)  # fmt: skip
    assert ("  seen: not tracked" if status else "timings or by --ignore: duration.") in check(project, status=status)


def test_weights_that_differ_are_found_though_the_metrics_agree(project):
    project.script(TRACKED + """
    count = 0
    for step in run.steps(20):
        count += 1
        weights += count
        run.log({"step_again": step})
    """)  # fmt: skip
    output = check(project, status=1)
    assert "The final state differs in: weights." in output and "count is 11 without the kill, 0 after" in output


def test_what_is_lost_without_effect_and_what_rla_warns_of_are_shown(project):
    project.script(TRACKED + """
    seen = []
    for step in run.steps(20, checkpoint_every=1):
        seen.append(step)
        run.log({"timestamp": 1})""" + STEP)  # fmt: skip
    output = check(project, status=0)
    assert "without effect in these steps: seen." in output
    assert output.count("rla warned the script: every row has its own 'timestamp'") == 1


def test_a_script_that_differs_from_itself_is_told_which_generator_has_no_seed(project):
    project.script(TRACKED + """
    eval_rng, never_used = np.random.default_rng(), np.random.default_rng()
    for step in run.steps(20):
        run.log({"eval": eval_rng.normal()})""" + STEP)  # fmt: skip
    output = check(project, status=3)
    assert "First difference: step 0, eval:" in output and "Drawn from without a seed: eval_rng." in output
    assert "--ignore: eval." in check(project, "--ignore", "ev*", status=0)


def test_weights_that_differ_between_straight_runs_count_though_the_metrics_agree(project):
    project.script(TRACKED + """
    for step in run.steps(20):
        weights += np.random.default_rng().normal()
        run.log({"step_again": step})
    """)  # fmt: skip
    assert "The final state differs in: weights." in check(project, status=3)


@pytest.mark.parametrize(("first", "status"), [("run.step", 0), ("0", 1)])
def test_a_script_that_saves_for_itself(project, first, status):
    project.script(TRACKED + f"""
    for step in range({first}, 10**9):
        weights += np.random.normal(size=3)
        run.log({{"sum": weights.sum()}}, step=step)
        if step % 10 == 9:
            run.checkpoint()
    """)  # fmt: skip
    output = check(project, "--steps", 45, status=status)
    assert ("logs step 0 again" if status else "resumed up to step 49") in output


@pytest.mark.parametrize(("loaded", "status"), [("weights, velocity", 0), ("weights, _", 1)])
def test_the_singleton_touches_neither_its_root_nor_its_remote(project, loaded, status):
    project.write("private.yaml", f"""
        SEND_LOG_FILE: true
        REMOTE_SETTING: {{file_transfer_protocol: local, remote_data_root: '{project.folder / "remote"}'}}
    """)  # fmt: skip
    project.script(f"""
    import numpy as np
    np.random.seed(0)
    tester.configure("task", "private.yaml", data_root="runs")
    tester.log_files_gen(resume="auto")
    weights, velocity, last = np.zeros(3), np.zeros(3), -1
    if tester.resumed_from is not None:
        last, saved = tester.load_checkpoint()
        {loaded} = saved["weights"], saved["velocity"]
    for step in range(last + 1, 30):
        tester.time_step_holder.set_time(step)
        velocity = 0.9 * velocity + np.random.normal(size=3)
        weights = weights + velocity
        logger.record_tabular("sum", weights.sum())
        logger.dump_tabular()
        if step % 5 == 4:
            tester.save_checkpoint({{"weights": weights}}, checkpoint_name="best")
            tester.save_checkpoint({{"weights": weights, "velocity": velocity}})
            tester.sync_log_file()
        if step == int(os.environ.get("KILL_AT", -1)):
            os._exit(9)
    """)  # fmt: skip
    project.run(env={"KILL_AT": "12"}, status=9)
    # The process that sends the run outlives it, and works in its log directory.
    wait_until(lambda: not [one for one in psutil.process_iter(["cwd"]) if str(project.root) in str(one.info["cwd"])])
    remote = files_under(project.folder / "remote")
    output = check(project, status=status)
    assert remote and files_under(project.folder / "remote") == remote
    assert ("first:\n  velocity: add it to what is saved" if status else "Equal at the end: what the script") in output


def test_a_fork_reads_its_parent_and_a_stored_run_is_never_resumed(project):
    with rla.start("task") as parent:
        parent.track(state={"sum": 5})
        list(parent.steps(3))
    project.script(f"""
    run = rla.start("task", **{{"resume": "auto", sys.argv[1]: {parent.record_date!r}}})
    state = {{"sum": 0}}
    run.track(state=state)
    for step in run.steps(12):
        state["sum"] += step
        run.log(state)
    """)  # fmt: skip
    check(project, command=[sys.executable, "train.py", "fork"], status=0)
    assert "asks to resume a stored one" in check(project, command=[sys.executable, "train.py", "resume"], status=2)


def test_a_parameter_that_changes_with_each_start_is_named(project):
    project.script(TRACKED.replace('"task"', '"task", {"name": time.time()}') + "    for _ in run.steps(9):" + STEP)
    assert "differ from start to start: name." in check(project, status=1)


def test_a_resume_that_crashes_is_not_exact(project):
    project.script(TRACKED + """
    for step in run.steps(20):
        previous = 0 if step == 0 else previous + 1""" + STEP)  # fmt: skip
    output = check(project, status=1)
    assert "resumed script ended with status 1" in output and "NameError" in output


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("pass", "started no run. Call rla.start"),
        (TRACKED + "    for step in run.steps(9):\n        1 / (5 - step)", "failed with status 1"),
        (SET_UP + "    for _ in range(9):" + STEP, "ended without a checkpoint"),
        (SET_UP + "    for _ in run.steps(9):\n        weights += 1", "such as the loss.\nNot restored: weights."),
        (TRACKED.replace(', resume="auto"', "") + "    for _ in run.steps(10**9):" + STEP, 'Pass resume="auto"'),
    ],
    ids=["crash", "no run", "crash in the loop", "no checkpoint", "no metric", "no resume"],
)
def test_a_script_that_cannot_be_checked_is_told_why(project, script, message):
    output = check(project.script(script), status=2)
    assert output.startswith("The resume was not checked.") and message in output


def test_a_missing_command_and_a_loop_without_checkpoints_end_the_check(project):
    assert "Cannot start 'no-such-program'" in check(project, command=["no-such-program"], status=2)
    project.script(SET_UP + "    while True:\n        time.sleep(0.01)" + STEP)
    assert "in 2 s. " in check(project, "--timeout", 2, status=2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_check_leaves_no_process_and_no_file(project, number):
    project.script(TRACKED + """
    import subprocess
    worker = subprocess.Popen(["sleep", "300"], start_new_session=True)
    open("written", "w").write(f"{os.getpid()} {worker.pid}")
    os.rename("written", "pids")
    time.sleep(300)
    """)  # fmt: skip
    process = spawn_check(project, command=["sh", "-c", f"'{sys.executable}' train.py; true"])
    wait_until((project.folder / "pids").exists)
    started = [psutil.Process(int(pid)) for pid in (project.folder / "pids").read_text().split()]
    process.send_signal(number)
    assert process.wait(60) == 130 and not files_under(scratch(project))
    assert not [one for one in started if one.is_running() and one.status() != psutil.STATUS_ZOMBIE]


def test_only_names_that_cannot_count_steps_are_always_taken_for_clocks():
    clocks = Clocks([])
    for name in ["charts/SPS", "time/fps", "time/time_elapsed", "time_used/update", "stepsPerSecond", "frames/s"]:
        assert clocks.is_sure(name), name
    for name in ["time/total_timesteps", "episode_duration", "mpo/eta", "update_ms"]:
        assert clocks.is_likely(name) and not clocks.is_sure(name), name
    for name in ["loss", "eps", "timesteps", "perf/return", "env._elapsed_steps"]:
        assert not clocks.is_likely(name), name
