import contextlib
import signal
import threading

import pytest

import rla
from rla.runtime import slurm
from rla.runtime.submitit_job import SubmititJob
from tests.support import history, steps_in_every_view, wait_for_line

LOOP = """
    state = {"done": 0}
    with rla.start("task", resume="auto") as run:
        run.track(state=state)
        for step in run.steps(10):
            if step == 4 and sys.argv[1:]:
                print("ready", flush=True)
                sys.stdin.readline()
            state["done"] += 1
            run.log({"done": state["done"]})
    print("after the loop")
"""


def interrupt(project, number, code=LOOP):
    process = project.script(code).spawn("pause", stdin=-1)
    wait_for_line(process, "ready")
    process.send_signal(number)
    next(line for line in process.stderr if "saving after this step" in line)
    return process


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_stop_signal_finishes_the_step_and_saves(project, number):
    process = interrupt(project, number)
    out, err = process.communicate("\n")
    assert (process.returncode, "after the loop" in out, "Traceback" in err) == (128 + number, False, False)
    run = project.only_run()
    assert (run.status, run.load_checkpoint()) == ("interrupted", (4, {"state": {"done": 5}}))
    project.run()
    assert steps_in_every_view(run, "done") == list(range(10))
    assert (run.status, run.load_checkpoint()[1]["state"]["done"]) == ("finished", 10)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_exits_at_once(project, number):
    process = interrupt(project, number)
    process.send_signal(number)
    assert process.wait(60) == -number
    assert (project.only_run().status, project.only_run().checkpoints()) == ("interrupted", [])


@pytest.mark.parametrize("where", ["    state = ", "        run.track("])
def test_the_users_handler_runs_and_its_exit_waits_for_the_checkpoint(project, where):
    indent = where[: -len(where.lstrip())]
    handler = f'{indent}signal.signal(signal.SIGTERM, lambda *_: (print("mine"), sys.exit(0)))\n'
    process = interrupt(project, signal.SIGTERM, LOOP.replace(where, handler + where))
    assert process.communicate("\n")[0].count("mine") == 1
    assert (process.returncode, project.only_run().checkpoints()) == (143, [4])


def test_signals_to_the_group_spare_dataloader_workers_which_still_end_with_the_script(project):
    process = project.script("""
        import multiprocessing, torch

        def note_start(worker):
            watchdog = torch.utils.data._utils.worker.ManagerWatchdog()
            watchdog.manager_pid = -1  # as if its parent had died
            os.write(1, f"worker stays={watchdog.is_alive()}\\n".encode())

        if __name__ == "__main__":
            os.environ["SLURM_JOB_ID"] = "1"
            with rla.start("task") as run:
                options = {"num_workers": 1, "worker_init_fn": note_start}
                loaders = [
                    iter(torch.utils.data.DataLoader(range(10**6), multiprocessing_context=method, **options))
                    for method in ("fork", "forkserver")
                ]
                for step in run.steps(300):
                    if step == 5:
                        os.killpg(0, signal.SIGINT), os.killpg(0, signal.SIGTERM)
                        for worker in multiprocessing.active_children():
                            os.kill(worker.pid, signal.SIGUSR1), os.kill(worker.pid, signal.SIGUSR2)
                    for batches in loaders * 5:
                        run.log({"batch": next(batches).item()})
    """).spawn(start_new_session=True)
    out, err = process.communicate(timeout=200)  # a worker that lived on would keep the pipes open
    assert process.returncode == 130 and "Error" not in err, err
    assert out.count("worker stays=False") == out.count("worker stays=True") == 1  # a fork server may die
    assert (project.only_run().status, project.only_run().checkpoints()) == ("interrupted", [5])


def test_submitit_requeues_after_the_save_or_once_time_is_up(project):
    project.script("""
        import submitit

        class Training:
            is_requeued = False

            def checkpoint(self):
                self.is_requeued = True
                return submitit.helpers.DelayedSubmission(Training())

            def __call__(self):
                with rla.start("task", resume="auto") as run:
                    run.track(state={})
                    for step in run.steps(4):
                        for name in {1: ["SIGUSR2"], 2: ["SIGUSR2", "SIGTERM"]}.get(step, []):
                            signal.raise_signal(getattr(signal, name))
                        run.log({"pid": os.getpid(), "is_requeued": int(self.is_requeued)})

        executor = submitit.LocalExecutor("logs")
        executor.update_parameters(timeout_min=30)
        job = executor.submit(Training())
        while job.state == "RUNNING":
            time.sleep(0.05)
    """).run()
    rows = history(project.only_run())
    assert (project.only_run().status, rows["pid"].nunique()) == ("finished", 3)
    assert list(rows["is_requeued"]) == [0, 0, 1, 0]


@pytest.mark.parametrize(
    ("description", "requeues"),
    [("None PreemptTime=None", 0), ("TimeLimit PreemptTime=None", 1), ("None PreemptTime=2026-03-01", 1)],
)
def test_a_submitit_job_that_is_cancelled_before_its_save_stays_cancelled(monkeypatch, description, requeues):
    monkeypatch.setattr(slurm, "_description", lambda: f"JobState=COMPLETING Reason={description}".encode())
    calls = []
    job = SubmititJob(signal.SIGUSR2, lambda *_: calls.append(None))
    job.on_signal_within_step(signal.SIGUSR2), job.on_signal_within_step(signal.SIGTERM), job.answer()
    assert len(calls) == requeues


def test_sigusr2_stays_the_scripts_own(project):
    project.script("""
        import faulthandler
        faulthandler.register(signal.SIGUSR2)
        for step in rla.start("task").steps(3):
            signal.raise_signal(signal.SIGUSR2)
    """).run()
    assert (project.only_run().status, project.only_run().checkpoints()) == ("finished", [2])


def test_workers_forked_inside_the_loop_still_die_of_sigterm(project):
    project.script("""
        import multiprocessing
        with rla.start("task") as run:
            for _ in run.steps(20):
                worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(99,))
                worker.start(), time.sleep(0.05), worker.terminate(), worker.join()
                assert worker.exitcode == -signal.SIGTERM
    """).run()
    assert project.only_run().status == "finished"


def test_leaving_the_loop_early_restores_ctrl_c(project):
    project.script("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with rla.start("task") as run:
            for _ in run.steps(5):
                break
            signal.raise_signal(signal.SIGINT)
    """).run(status=-signal.SIGINT)
    assert project.only_run().status == "interrupted"


def test_the_loop_works_outside_the_main_thread(project):
    def work():
        with rla.start("task") as run:
            list(run.steps(3))

    thread = threading.Thread(target=work)
    thread.start(), thread.join()
    assert (project.only_run().status, project.only_run().checkpoints()) == ("finished", [2])


def test_clean_up_can_still_log_and_a_stop_does_not_shift_what_is_kept(project):
    for stop_at in (2, None):
        with contextlib.suppress(SystemExit), rla.start("task", resume="auto", keep=1, keep_every=2) as run:
            try:
                for step in run.steps(10, checkpoint_every=2):
                    if step == stop_at:
                        signal.raise_signal(signal.SIGUSR1)
            finally:
                run.log({"cleaned": 1})
        assert project.only_run().status == ("interrupted" if stop_at else "finished")
    assert project.only_run().checkpoints() == [3, 7, 9]


def test_a_handled_sighup_does_not_stop_the_loop(project):
    project.script("""
        signal.signal(signal.SIGHUP, lambda *_: None)
        for step in rla.start("task").steps(3):
            signal.raise_signal(signal.SIGHUP)
    """).run()
    assert (project.only_run().status, project.only_run().checkpoints()) == ("finished", [2])
