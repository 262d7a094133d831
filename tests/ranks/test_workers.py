import copy
import signal

import pytest

import rla
from rla.errors import RunNotFoundError, UsageError
from tests.support import steps_in_every_view


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_rows_of_workers_reach_every_view(project, method):
    project.script(f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        def receiving(run):
            logger.record_tabular("reward", 1.0)
            logger.dump_tabular()
            logger.info("from a worker")
            os.kill(os.getpid(), signal.SIGKILL)
        def pooled(run, step):
            with run:
                run.log({{"reward": 2.0}}, step=step)
        def attaching(log_dir):
            rla.attach(log_dir).log({{"reward": 3.0}}, step=9)
        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            with rla.start("atari/pong") as run:
                run.log({{"reward": 0.0}}, step=5)
                worker = context.Process(target=receiving, args=(run,))
                worker.start(), worker.join()
                assert worker.exitcode == {-signal.SIGKILL}
                with ProcessPoolExecutor(1, context) as pool:
                    list(pool.map(pooled, [run] * 2, [6, 7]))
                    pool.submit(attaching, str(run.log_dir)).result()
                assert rla.runs("runs")[0].status == "running"
    """)
    project.run()
    run = project.only_run()
    assert run.status == "finished" and steps_in_every_view(run, "reward") == [5, 5, 6, 7, 9]
    assert "from a worker" in (run.log_dir / "log.txt").read_text()


def test_a_worker_can_only_log_and_only_to_a_live_run(project):
    with rla.start("atari/pong") as run:
        assert copy.deepcopy(run) is run
        with rla.attach(run.log_dir) as attached:
            assert (attached.record_date, attached.results_dir) == (run.record_date, run.results_dir)
            with pytest.raises(UsageError, match="can only log"):
                attached.checkpoint()
        assert project.only_run().status == "running"
    with pytest.raises(UsageError, match="is finished"):
        rla.attach(run.log_dir)
    with pytest.raises(RunNotFoundError, match=r"run\.log_dir"):
        rla.attach(project.root)
