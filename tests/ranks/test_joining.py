import os
import signal
import subprocess
import sys

import pytest

import rla
from rla.errors import ConfigError
from tests.ranks.jobs import Job, mere_variables, srun_variables, torchrun_variables, training
from tests.support import manifest, wait_for_line, wait_until, warnings_in


@pytest.mark.parametrize("launcher", [srun_variables, torchrun_variables])
def test_ranks_share_one_run_after_another(project, launcher):
    training(
        project,
        """
        for lr in (1, 2):
            with rla.start("task", {"lr": lr, "local_rank": RANK, "device": f"cuda:{RANK}"}) as run:
                print("date", run.record_date, run.rank)
                logger.info("hello from", RANK)
                run.log({"who": RANK}, step=0)
                run.log_mean({"all": RANK, "note": f"r{RANK}"} | ({"some": RANK} if RANK else {}), step=1)
        """,
    )
    outputs = Job(project, size=3, launcher=launcher).end()
    runs = rla.runs(project.root)
    assert [(run.params["lr"], run.status, manifest(run)["ranks"]) for run in runs] == [
        (1, "finished", 3),
        (2, "finished", 3),
    ]
    for run in runs:
        assert all(f"date {run.record_date} {rank}" in output for rank, output in enumerate(outputs))
        assert list(run.metrics("who")["who"]) == [0]
        assert run.metrics().iloc[-1][["time-step", "all", "some", "note"]].tolist() == [1, 1.0, 1.5, "r0"]
        assert "hello from 2" in (run.log_dir / "ranks/2/log.txt").read_text()
        assert '"who":2' in (run.log_dir / "ranks/2/metrics.jsonl").read_text()
        assert "hello from 2" not in (run.log_dir / "log.txt").read_text()
    assert outputs[0].count("3 ranks share this run") == outputs[0].count("| some ") == 2
    assert "hello" not in outputs[1] and not warnings_in("".join(outputs))
    assert not list(project.root.glob(".rla-ranks/*/*")) and not list(project.folder.parent.glob("rla-ranks*"))


def test_two_jobs_at_once_stay_apart(project):
    training(project, "with rla.start('task') as run: run.log_mean({'job': int(sys.argv[1]) + RANK})")
    first, second = Job(project, 10, only=[1]), Job(project, 20)
    first.launch(0)
    first.end(), second.end()
    assert sorted(run.metrics()["job"].item() for run in rla.runs(project.root)) == [10.5, 20.5]


def test_only_rank_zero_starts_a_run(project):
    training(project, "train()")
    Job(project, only=[0], wait=0.5).end()
    run = project.only_run()
    assert (run.status, run.checkpoints(), len(run.metrics("state"))) == ("finished", [9, 19, 29], 30)
    assert "ranks" not in manifest(run)


def test_insisting_on_ranks_that_never_come_is_an_error(project):
    training(project, "train(ranks='together')")
    (output,) = Job(project, only=[0], wait=0.02).end(1)
    assert "RankError: Ranks [1] of 2 did not join" in output and project.only_run().checkpoints() == []


def test_a_slow_rank_is_waited_for(project):
    training(project, "train(at=lambda step, run: step == 9 and print('about to save', flush=True))")
    job = Job(project, only=[0])
    wait_for_line(job.ranks[0], "about to save")
    job.launch(1)
    assert not warnings_in("".join(job.end()))
    assert project.only_run().load_checkpoint(9, rank=1)[1]["env"]["state"] > 0


def test_ranks_with_different_parameters_are_independent_at_their_own_pace(project):
    training(project, "for seed in range(RANK, 5, 2): train(params={'seed': seed}, total=10)")
    Job(project, wait=1000).end()
    runs = {run.params["seed"]: run for run in rla.runs(project.root)}
    assert sorted(runs) == [0, 1, 2, 3, 4]
    assert all(run.status == "finished" and len(run.metrics("weight")) == 10 for run in runs.values())
    assert "differs from rank 0 in: seed" in (runs[1].log_dir / "log.txt").read_text()


def test_an_independent_rank_that_starts_after_rank_zero_has_gone(project):
    training(project, "train(params={'seed': RANK}, total=3)")
    job = Job(project, only=[0], wait=0.2)
    job.ranks[0].wait()
    job.launch(1)
    assert "rank 1 has a run of its own" in job.end()[1]
    assert [run.status for run in rla.runs(project.root)] == ["finished"] * 2


@pytest.mark.parametrize(("mode", "params", "count"), [("together", "{'seed': RANK}", 1), ("separate", "{}", 2)])
def test_the_program_can_decide(project, mode, params, count):
    training(project, f"train(params={params}, ranks={mode!r}, total=3, resume=None)")
    Job(project).end()
    assert len(rla.runs(project.root)) == count


def test_a_rank_with_another_root_on_the_same_machine_has_its_own_run(project):
    training(
        project,
        """
        with rla.start("task", root=f"runs{RANK}"):
            while not os.path.exists("runs1/log"):
                time.sleep(0.01)
        """,
    )
    job = Job(project, only=[0], wait=0.2)
    wait_until((project.folder / "runs0/log").exists)
    job.launch(1)
    assert "rank 0 has another data root" in job.end()[1]
    assert len(rla.runs("runs0")) == len(rla.runs("runs1")) == 1


@pytest.mark.parametrize("launcher", [srun_variables, torchrun_variables, mere_variables])
def test_a_rank_that_hears_nothing_trains_on_its_own(project, launcher):
    training(project, "train()")
    (output,) = Job(project, only=[1], wait=0.01, launcher=launcher).end()
    assert "rank 1 has a run of its own, because it heard nothing from rank 0" in output
    assert project.only_run().checkpoints() == [9, 19, 29] and not (project.root / ".rla-ranks").exists()


def test_a_rank_that_insists_and_hears_nothing_says_what_it_needs(project):
    training(project, "train(ranks='together')")
    (output,) = Job(project, only=[1], wait=0.01).end(1)
    assert "heard nothing from rank 0" in output and "file system that all their machines share" in output
    assert not list(project.root.rglob("*"))


def test_a_rank_that_hears_nothing_leaves_the_shared_run_for_the_next_job(project):
    training(project, "train(at=lambda step, run: 1 / (step - 15))")
    Job(project, linked=True).end(1, 1)
    (output,) = Job(project, only=[1], wait=0.01).end(1)
    assert "RankError: Rank 1 of 2 heard nothing" in output and manifest(project.only_run())["attempt"] == 1


def test_a_rank_that_comes_after_rank_zero_has_failed_fails_too(project):
    training(project, "train(at=lambda step, run: 1 / RANK)")
    job = Job(project, only=[0], wait=0.5)
    job.ranks[0].wait()
    job.launch(1)
    output = job.end(1, 1)[1]
    assert "cannot go on without rank 0" in output and "ZeroDivisionError" in output
    assert project.only_run().status == "failed"


def test_independent_tasks_of_the_singleton_each_train_their_seed(project):
    training(
        project,
        """
        tester.configure("task", {"LOG_USED": ["csv"]})
        tester.set_hyper_param(seed=RANK)
        tester.log_files_gen()
        logger.record_tabular("reward", RANK)
        logger.dump_tabular()
        tester.save_checkpoint(RANK)
        assert RANK != 1
        """,
    )
    assert not warnings_in("".join(Job(project, size=3).end(0, 1, 0)))
    found = {
        run.params["seed"]: (run.status, run.metrics()["reward"].item(), run.load_checkpoint()[1])
        for run in rla.runs(project.root)
    }
    assert found == {0: ("finished", 0, 0), 1: ("failed", 1, 1), 2: ("finished", 2, 2)}


def test_ranks_that_resume_different_runs_stay_apart(project):
    training(project, "train(resume=rla.runs('runs')[RANK], total=3)")
    for _ in range(2):
        rla.start("task", {"lr": 1}).finish()
    Job(project).end()
    assert "differs from rank 0 in: the run to resume" in (rla.runs(project.root)[1].log_dir / "log.txt").read_text()
    assert [run.checkpoints() for run in rla.runs(project.root)] == [[2], [2]]


def test_when_rank_zero_cannot_start_the_others_learn_why(project):
    training(
        project,
        """
        from rla.run import starting
        def refuse(request):
            while not list(request.root.glob(".rla-ranks/*/*/1.json")):
                time.sleep(0.01)
            raise OSError("out of quota")
        starting.choose_run = refuse
        train()
        """,
    )
    output = Job(project, launcher=torchrun_variables).end(1, 1)[1]
    assert "Rank 0 could not start the run" in output and "out of quota" in output


def test_what_a_killed_job_of_the_same_name_left_is_ignored(project):
    training(project, "train(params={'lr': sys.argv[1]}, at=lambda *_: sys.argv[1] == 'old' and time.sleep(999))")
    old = Job(project, "old", launcher=torchrun_variables, size=2)
    wait_until(lambda: list(project.root.glob("log/**/ranks/1/log.txt")))
    for process in old.ranks.values():
        process.kill()
    old.end(-signal.SIGKILL, -signal.SIGKILL)
    unanswered = Job(project, "old", launcher=torchrun_variables, only=[1])
    wait_until(lambda: list(project.root.glob(".rla-ranks/*/*.request")))
    unanswered.ranks[1].kill()
    unanswered.end(-signal.SIGKILL)
    Job(project, "new", launcher=torchrun_variables).end()
    assert [(run.params["lr"], run.status) for run in rla.runs(project.root)] == [
        ("old", "crashed"),
        ("new", "finished"),
    ]
    assert manifest(rla.runs(project.root)[1])["ranks"] == 2


def test_a_batch_script_is_not_a_rank(project, monkeypatch):
    for name, value in {"SLURM_JOB_ID": "1", "SLURM_NTASKS": "8", "SLURM_PROCID": "0", "RLA_RANKS_WAIT": "999"}.items():
        monkeypatch.setenv(name, value)
    with rla.start("task") as run:
        run.checkpoint(wait=True)
    assert not (project.root / ".rla-ranks").exists()


def test_children_of_a_rank_are_not_ranks(project):
    training(
        project,
        """
        import multiprocessing, subprocess
        def trial():
            with rla.start("task") as run:
                run.log({"trial": run.rank})
        if __name__ == "__main__" and sys.argv[1:]:
            trial()
        elif __name__ == "__main__":
            if RANK == 1:
                subprocess.run(f"{sys.executable} train.py trial; true", shell=True, check=True)
            with rla.start("task") as run:
                child = multiprocessing.get_context("fork").Process(target=trial)
                child.start(), child.join()
        """,
    )
    # Not forked: a child knows by the variables that its parent was started with.
    variables = [srun_variables(rank, 2, 8) | {"RLA_RANKS_WAIT": 60} for rank in range(2)]
    ranks = [project.spawn(env={name: str(value) for name, value in own.items()}) for own in variables]
    assert not warnings_in("".join("".join(rank.communicate(timeout=200)) for rank in ranks))
    assert [rank.returncode for rank in ranks] == [0, 0]
    runs = rla.runs(project.root)
    assert sorted(manifest(run).get("ranks", 1) for run in runs) == [1, 1, 1, 2]
    assert [run.status for run in runs] == ["finished"] * 4


def test_a_shell_between_the_launcher_and_the_script_changes_nothing(project):
    training(project, "train(total=3)")
    ranks = [
        subprocess.Popen(
            ["sh", "-c", '"$0" train.py && "$0" train.py && true', sys.executable],
            env=os.environ | {"RLA_RANKS_WAIT": "60"} | {k: str(v) for k, v in srun_variables(rank, 2, 7).items()},
        )
        for rank in range(2)
    ]
    project.processes += ranks
    assert [rank.wait(200) for rank in ranks] == [0, 0]
    assert [manifest(run)["ranks"] for run in rla.runs(project.root)] == [2, 2]


def test_bad_settings_are_named(monkeypatch):
    with pytest.raises(ConfigError, match="ranks must be 'auto', 'together' or 'separate', not 2"):
        rla.start("task", ranks=2)
    monkeypatch.setenv("RLA_RANKS", "all")
    with pytest.raises(ConfigError, match="RLA_RANKS must be"):
        rla.start("task")
