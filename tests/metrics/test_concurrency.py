import random
import sys
import threading
import time

import pytest

import rla
from rla import logger
from tests.support import QUIET, steps_in_every_view, wait_for_line


@pytest.fixture
def in_threads():
    def run(*jobs):
        threads = [threading.Thread(target=job) for job in jobs]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield run
    sys.setswitchinterval(interval)


def test_threads_that_log_the_same_keys_keep_their_rows_whole(project, in_threads):
    def work():
        for step in range(300):
            logger.record("who", float(threading.get_ident()))
            logger.record("step", step)
            logger.dump(step)

    with rla.start("task", config=QUIET):
        in_threads(*[work] * 4)
    frame = project.only_run().metrics()
    assert len(steps_in_every_view(project.only_run(), "who")) == 1200
    assert list(frame["step"]) == list(frame["time-step"])


def test_values_recorded_by_helper_threads_join_the_next_row(project, in_threads):
    with rla.start("task", config=QUIET):
        in_threads(*[lambda n=n: (logger.record(f"k{n}", n), logger.logkv_mean("mean", n)) for n in range(3)])
        logger.record("own", 1)
        assert logger.dump().items() >= {"k0": 0, "k1": 1, "k2": 2, "mean": 1, "own": 1}.items()
        in_threads(*[lambda n=n: logger.record("left", n) for n in range(3)])
    assert sorted(project.only_run().metrics("left")["left"]) == [0, 1, 2]


def test_forked_children_log_into_the_run_and_cannot_end_it(project):
    project.script("""
        import multiprocessing, threading
        run = rla.start("task", config={"LOG_USED": ["csv", "json", "tensorboard"]})
        def work(who):
            for step in range(200):
                logger.logkvs({"n": who * 200 + step, f"key{who}": 1.0})
                logger.dump(who * 200 + step)
            logger.info("done", who)
        logger.record("pending", 1)
        busy = threading.Thread(target=work, args=(4,))
        busy.start()
        children = [multiprocessing.get_context("fork").Process(target=work, args=(who,)) for who in (1, 2, 3)]
        [child.start() for child in children]
        work(0)
        [job.join() for job in [*children, busy]]
        if not os.fork():
            run.finish()
            sys.exit(3)
        os.wait()
        assert rla.runs("runs")[0].status == "running"
    """).run()
    run = project.only_run()
    assert sorted(steps_in_every_view(run, "n")) == list(range(1000))
    assert len(run.metrics("pending")) == 1
    assert (run.log_dir / "log.txt").read_text().count("done") == 5
    assert run.status == "finished"


@pytest.mark.parametrize(
    "job",
    [
        "pass",
        "logger.info('hello'), logger.warn('hello'), print('hello')",
        "run.params['lr']",
        "run.params['lr'] = 2",
        "run.tags = ['forked']",
        "gtimer.stamp('stamp'), gtimer.reset_root()",
        "trace.finalize()",
        "run.finish()",
    ],
)
def test_a_child_does_not_wait_for_a_lock_that_another_thread_held_at_the_fork(project, job):
    project.script(f"""
        import faulthandler, gc, threading
        from rla import gtimer, profiler
        from rla.store import liveness
        liveness.HEARTBEAT_SECONDS = 3600  # a beat would take the locks in another order than `hold`
        run = rla.start("task", {{"lr": 1}}, config={{"LOG_USED": ["csv", "log"]}})
        trace = profiler.install(chrome_trace_file="trace.json")
        owners = [module for name, module in sys.modules.copy().items() if name.startswith("rla.")]
        owners += [thing for thing in gc.get_objects() if type(thing).__module__.startswith("rla.")]
        held = [value for owner in owners for value in getattr(owner, "__dict__", {{}}).copy().values()]
        locks = {{value for value in held if type(value) in (type(threading.Lock()), type(threading.RLock()))}}
        assert len(locks) >= 8
        are_held, has_forked = threading.Event(), threading.Event()
        def hold():
            [lock.acquire() for lock in locks]
            are_held.set(), has_forked.wait()
            [lock.release() for lock in locks]
        def log():
            run.log({{"n": 1}})
        threading.Thread(target=hold).start()
        are_held.wait()
        if not os.fork():
            faulthandler.dump_traceback_later(20, exit=True)
            log()
            {job}
            log()
            os._exit(0)
        has_forked.set()
        assert os.wait()[1] == 0
    """).run()
    run = project.only_run()
    assert len(run.metrics("n")) == 2
    assert run.status == "finished"


def test_a_signal_handler_may_log(project):
    project.script("""
        run = rla.start("task", config={"LOG_USED": ["csv", "json", "tensorboard"]})
        calls = []
        def handler(*_):
            calls.append(run.log({"from_handler": 1.0}, step=-1))
            logger.info("tick")
            signal.setitimer(signal.ITIMER_REAL, 0.0003)
        signal.signal(signal.SIGALRM, handler)
        handler()
        for step in range(3000):
            logger.record("a", 1.0)
            logger.dump(step)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        print(len(calls))
    """)
    calls = int(project.run().stdout)
    assert steps_in_every_view(project.only_run(), "a") == list(range(3000))
    assert len(steps_in_every_view(project.only_run(), "from_handler")) == calls


@pytest.mark.parametrize("seed", range(5))
def test_after_sigkill_every_returned_row_is_read_back(project, seed):
    progress = project.write("progress", b"0" * 20)
    process = project.script("""
        import itertools
        tester.configure("task", {"LOG_USED": ["csv", "json", "tensorboard"]})
        tester.log_files_gen()
        progress = os.open("progress", os.O_WRONLY)
        for step in itertools.count():
            logger.logkvs({"a": step / 3, f"key{step // 200}": 1})
            logger.dump_tabular(step)
            os.pwrite(progress, b"%020d" % (step + 1), 0)
            if step == 0:
                print("ready", flush=True)
    """).spawn()
    wait_for_line(process, "ready")
    time.sleep(random.Random(seed).uniform(0, 0.2))
    process.kill()
    process.wait()
    returned = int(progress.read_text())
    run = project.only_run()
    values = list(run.metrics("a")["a"])
    assert len(values) in (returned, returned + 1)
    assert values == [step / 3 for step in range(len(values))]
    assert run.status == "crashed"
