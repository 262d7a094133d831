import os
import signal
import sys

import pytest

import rla
from tests.support import wait_for_line, wait_until
from tests.sweep.trials import Sweeps

SOON = """
    import rla.run.stop_file
    rla.run.stop_file.POLL_SECONDS = 0.01
"""
LOOP = """
    state = {"done": 0}
    with START as run:
        run.track(state=state)
        for step in run.steps(10**6):
            state["done"] += 1
            time.sleep(0.02)
            if step == 9:
                print("ready", flush=True)
"""


@pytest.mark.parametrize("start", ['rla.start("task")', 'rla.start_many("task", over={"seed": [0, 1]})'])
def test_a_stale_stop_file_counts_only_once_it_is_touched_again(project, start):
    stop = project.write("stop", "")
    process = project.script(SOON + LOOP.replace("START", start)).spawn(env={"RLA_STOP_FILE": "stop"})
    wait_for_line(process, "ready")
    stop.touch()
    assert process.wait(60) == 143
    assert {(run.status, run.checkpoints()[-1] >= 9) for run in rla.runs(project.root)} == {("interrupted", True)}


def test_the_stop_file_reaches_the_handler_of_a_script_with_the_singleton(project):
    project.script(f"""{SOON}
    signal.signal(signal.SIGTERM, lambda *_: (tester.save_checkpoint("mine"), sys.exit(0)))
    tester.configure("task", data_root="runs")
    tester.log_files_gen()
    tester.new_saver(1)
    open("stop", "w").close()
    time.sleep(200)
    """).run(env={"RLA_STOP_FILE": "stop"})
    assert (project.only_run().status, project.only_run().checkpoints()) == ("interrupted", [0])


def test_a_launcher_is_signalled_only_while_nothing_behind_it_watches(project, tmp_path):
    # Like the real one, it passes SIGUSR1 on.
    launcher = project.write(
        "srun",
        f"""\
        #!{sys.executable}
        import signal, subprocess, sys
        signal.signal(signal.SIGUSR1, lambda number, _: (print("passed on", flush=True), task.send_signal(number)))
        task = subprocess.Popen(sys.argv[1:])
        print("launched", flush=True)
        sys.exit(task.wait())
        """,
    )
    launcher.chmod(0o755)
    project.script("""
        signal.signal(signal.SIGUSR1, lambda *_: (print("saved", flush=True), sys.exit(1)))
        if sys.argv[2] == "1":
            run = rla.start("task")
        print("ready", flush=True)
        time.sleep(200)
    """)
    sweeps = Sweeps(project, tmp_path)
    command = ["--", launcher, sys.executable, "train.py"]
    sweep = sweeps.spawn("sweep", "--grid", "watches=0,1", "--jobs", 2, *command, env={"SLURM_STEP_ID": "0"})

    def outputs():
        return [file.read_text() for file in project.root.glob("sweeps/*/trials/*/1/output.log")]

    wait_until(lambda: sum("ready" in text and "launched" in text for text in outputs()) == 2, 200)
    os.kill(sweep.pid, signal.SIGINT)
    sweep.communicate(timeout=200)
    # The launcher of a watcher may be signalled too, once that has left.
    assert sorted("passed on" in text.partition("saved")[0] for text in outputs() if "saved" in text) == [False, True]
