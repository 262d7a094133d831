import copy
import pickle
import signal

import pytest

import rla
from rla.errors import RunNotFoundError, UsageError
from tests.support import steps_in_every_view


def test_rows_of_workers_reach_every_view(project):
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
            rla.attach(log_dir)
            tester.time_step_holder.set_time(9)
            logger.record_tabular("reward", 3.0)
            logger.dump_tabular()
            logger.log_image("view", [[0, 255]])
        if __name__ == "__main__":
            context = multiprocessing.get_context("spawn")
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
    assert (run.results_dir / "9-view.png").exists()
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


def test_a_pickle_that_holds_the_run_always_loads(project, capsys):
    with rla.start("task") as run:
        data = pickle.dumps({"run": run, "weight": 1})
        assert pickle.loads(data)["run"] is run
    assert pickle.loads(data) == {"run": None, "weight": 1}
    assert "no longer open" in capsys.readouterr().err
