import signal

import pytest

import rla
from tests.support import manifest, wait_for_line

STARTS = {
    "singleton": 'tester.configure("task"); tester.log_files_gen()\nif True:',
    "with": 'with rla.start("task"):',
}


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize(
    ("ending", "exit_status", "status"),
    [
        ("pass", 0, "finished"),
        ("sys.exit(0)", 0, "finished"),
        ("sys.exit(3)", 3, "failed"),
        ("raise SystemExit(1)", 1, "failed"),
        ("raise SystemExit('no data')", 1, "failed"),
        ("raise SystemExit(len([]))", 0, "finished"),
        ("exit(2)", 2, "failed"),
        ("1 / 0", 1, "failed"),
        ("signal.default_int_handler(2, None)", -signal.SIGINT, "interrupted"),
        ("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM, "interrupted"),
        ("signal.raise_signal(signal.SIGKILL)", -signal.SIGKILL, "crashed"),
    ],
)
def test_how_the_script_ends_is_recorded(project, start, ending, exit_status, status):
    result = project.script(f"{STARTS[start]}\n  logger.record('a', 1), logger.dump()\n  {ending}").run(
        status=exit_status
    )
    run = project.only_run()
    assert (run.status, len(run.metrics()), manifest(run)["end"] is None) == (status, 1, status == "crashed")
    if ending == "1 / 0":
        for text in [manifest(run)["traceback"], (run.log_dir / "log.txt").read_text(), result.stderr]:
            assert text.count("ZeroDivisionError") == 1 and 'train.py", line' in text


@pytest.mark.parametrize(("returned", "exit_status", "status"), [(None, 0, "finished"), (2, 2, "failed")])
def test_what_main_returns_to_sys_exit_is_recorded(project, returned, exit_status, status):
    project.script(f"""
        def main():
            tester.configure("task"), tester.log_files_gen()
            return {returned}
        sys.exit(main())
    """).run(status=exit_status)
    assert project.only_run().status == status


@pytest.mark.parametrize(("code", "status"), [(0, "finished"), (4, "failed")])
@pytest.mark.parametrize("ending", ["raise SystemExit(code)", "click.get_current_context().exit(code)"])
def test_an_exit_from_a_command_is_recorded(project, ending, code, status):
    project.script(f"""
        import click
        @click.command()
        def main(code={code}):
            rla.start("task")
            {ending}
        main()
    """).run(status=code)
    assert project.only_run().status == status


def test_an_exit_still_has_its_code():
    with rla.start("task"):
        request = SystemExit(3)
        assert (request.code, SystemExit().code) == (3, None)
        request.code = "other"
        assert request.code == "other"


def test_a_caught_exit_and_a_failing_thread_do_not_fail_the_run(project):
    project.script("""
        import atexit, threading
        atexit.register(lambda: logger.record("at_exit", 1))
        rla.start("task")
        try:
            sys.exit(2)
        except SystemExit:
            pass
        threading.Thread(target=lambda: 1 / 0).start()
    """).run()
    run = project.only_run()
    assert run.status == "finished" and list(run.metrics()["at_exit"]) == [1]
    assert "ZeroDivisionError" in (run.log_dir / "log.txt").read_text()


def test_a_failure_is_seen_behind_another_excepthook(project):
    project.script('rla.start("task"); sys.excepthook = lambda *args: None; 1 / 0').run(status=1)
    assert project.only_run().status == "failed"


def test_the_users_sigterm_handler_still_decides(project):
    process = project.script("""
        signal.signal(signal.SIGTERM, lambda *_: (logger.info("mine"), sys.exit(0)))
        rla.start("task")
        print("ready", flush=True)
        time.sleep(60)
    """).spawn()
    wait_for_line(process, "ready")
    assert project.only_run().status == "running"
    process.terminate()
    assert wait_for_line(process, "mine") and process.wait() == 0
    assert project.only_run().status == "interrupted"


def test_an_ended_run_gives_the_signal_handlers_back():
    before = [signal.getsignal(number) for number in signal.Signals]
    with rla.start("task") as run:
        steps = run.steps(5)
        next(steps)
    assert [signal.getsignal(number) for number in signal.Signals] == before


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_runs_in_worker_processes_record_their_own_ends(project, method):
    project.script(f"""
        import multiprocessing
        def work(divisor):
            tester.set_hyper_param(divisor=divisor), tester.configure("worker"), tester.log_files_gen()
            1 / divisor
        if __name__ == "__main__":
            tester.configure("parent"), tester.log_files_gen()
            for divisor in (1, 0):
                worker = multiprocessing.get_context({method!r}).Process(target=work, args=(divisor,))
                worker.start(), worker.join()
            assert [run.status for run in rla.runs("runs")] == ["running", "finished", "failed"]
    """).run()
    assert rla.runs(project.root)[0].params == {}
