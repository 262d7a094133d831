"""resume="always"."""

import shutil
import signal

import pytest

import rla
from rla.errors import CheckpointNotFoundError
from tests.run.training import assert_same_outcome, train
from tests.support import files_under, warnings_in

SEEDS = """
    import numpy as np
    for seed in range(3):
        np.random.seed(seed)
        weights = np.zeros(2)
        {start}
            run.track(weights=weights)
            run.log({{"setup": seed}})
            if [f"start {{seed}}"] == sys.argv[1:]:
                os.kill(os.getpid(), signal.SIGKILL)
            for step in run.steps(10, checkpoint_every=2):
                print("trains", seed)
                weights += np.random.normal(size=2)
                run.log({{"x": weights[0]}})
                if step == 6 and [f"train {{seed}}"] == sys.argv[1:]:
                    os.kill(os.getpid(), signal.SIGKILL)
            run.log({{"result": weights[0]}})
            run.log_image("picture", np.zeros((4, 4)))
            logger.get_tbx_writer().add_scalar("board", 1)
            logger.info("done")
            run.params["late"] = 1
            run.checkpoint()
            print("result", seed, weights, run.is_replaying)
"""
START = 'rla.start("task", {"seed": seed}, resume="always", root=os.environ.get("ROOT"))'


def files_of(run):
    return {name: data for name, data in files_under(run.log_dir.parents[5]).items() if run.log_dir.name in name}


def results(output):
    return [line.rpartition(" ")[0] for line in output.splitlines() if line.startswith("result")]


@pytest.mark.parametrize("start", [f"with {START} as run:", f"if run := {START}:"])
def test_a_loop_over_seeds_trains_and_stores_each_once(project, start):
    project.script(SEEDS.format(start=start))
    whole = project.run(env={"ROOT": "whole"})
    project.run("train 1", status=-signal.SIGKILL)
    first = rla.runs("runs")[0]
    before = files_of(first)
    project.run("start 0", status=-signal.SIGKILL)
    again = project.run()

    assert "trains 0" not in again.stdout and not warnings_in(again.stderr)
    assert results(again.stdout) == results(whole.stdout) and again.stdout.count("True") == 1
    assert files_of(first) == before
    for run, expected in zip(rla.runs("runs"), rla.runs("whole"), strict=True):
        assert run.status == "finished" and list(run.metrics("x")["x"]) == list(expected.metrics("x")["x"])
    everything = files_under(project.root / "log")
    assert "trains " not in project.run().stdout and files_under(project.root / "log") == everything


def test_an_unfinished_run_is_resumed_and_other_parameters_start_another():
    train("reference")
    train(stop_at=12, resume="always")
    train(resume="ALWAYS")
    assert_same_outcome("runs", "reference")
    train(params={"lr": 2}, resume="always")
    assert len(rla.runs("runs")) == 2


def test_an_error_on_the_way_leaves_the_run_finished(project):
    train(resume="always")
    with pytest.raises(ZeroDivisionError), rla.start("task", {"lr": 1}, resume="always"):
        raise ZeroDivisionError
    assert project.only_run().status == "finished"


def test_a_longer_loop_is_skipped_with_a_warning_unless_its_length_may_change(project, capsys):
    options = {"resume": "always", "may_change": "total"}
    train(params={"lr": 1, "total": 20}, **options)
    train(total=30, params={"lr": 1, "total": 20}, **options)
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "nothing more of it is stored" in warning and project.only_run().step == 19
    train(total=30, params={"lr": 1, "total": 30}, **options)
    assert project.only_run().step == 29


def test_a_finished_run_whose_checkpoint_is_elsewhere_is_refused(project):
    shutil.rmtree(train(resume="always").checkpoint_dir)
    with pytest.raises(CheckpointNotFoundError, match="saved a checkpoint, but there is none"):
        train(resume="always")


def test_the_singleton_and_its_own_loop(project):
    project.script("""
        tester.configure("task")
        tester.log_files_gen(resume="always")
        step, state = (-1, {"sum": 0}) if tester.resumed_from is None else tester.load_checkpoint()
        for step in range(step + 1, 7):
            tester.time_step_holder.set_time(step)
            state["sum"] += step
            logger.record("x", step), logger.dump()
            if step % 4 == 0:
                tester.save_checkpoint(state)
        print("sum", state["sum"])
    """)
    assert "sum 21" in project.run().stdout
    before = files_under(project.root)
    assert "sum 21" in project.run().stdout and files_under(project.root) == before


def test_workers_of_a_finished_run_store_nothing(project):
    project.script("""
        import multiprocessing
        def work(run, log_dir):
            run.log({"pickled": 1})
            rla.attach(log_dir).log({"attached": 1})
        if __name__ == "__main__":
            with rla.start("task", resume="always") as run:
                worker = multiprocessing.get_context("spawn").Process(target=work, args=(run, run.log_dir))
                worker.start(), worker.join()
                assert worker.exitcode == 0
    """).run()
    before = files_under(project.root)
    (scratch := project.folder.parent / "tmp").mkdir()
    assert not warnings_in(project.run(env={"TMPDIR": str(scratch)}).stderr) and not list(scratch.iterdir())
    assert files_under(project.root) == before and len(project.only_run().metrics()) == 2


def test_a_last_step_that_no_checkpoint_holds_is_pointed_out(capsys):
    for _ in range(2):
        with rla.start("task", resume="always") as run:
            run.track(state={})
            for step in run.steps(10, checkpoint_every=3):
                if step == 7:
                    break
    first, second = warnings_in(capsys.readouterr().err)
    assert "run.end_loop()" in first and "left its loop at step 7" in second and "of step 5" in second
