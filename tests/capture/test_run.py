import os
import signal
import subprocess
import sys
import textwrap

import pytest

import rla
from tests.analysis.building import cli
from tests.capture.commands import WRITER, captured, curves, words
from tests.support import csv_rows, files_under, manifest, wait_for_line, warnings_in


def script(project, code):
    project.write("train.py", WRITER + textwrap.dedent(code))
    return project


def test_a_script_becomes_a_run_and_keeps_its_output_and_exit_status(project):
    script(project, """
        import argparse, os
        print("before any logging")
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", type=float)
        parser.add_argument("--hf-token")
        parser.parse_args()
        os.makedirs("elsewhere")
        os.chdir("elsewhere")
        writer = Writer("logs")
        writer.add_scalar("loss", 0.5, 10)
        writer.add_scalar("reward", 2, 10)
        print(input(), sys.modules["sitecustomize"].mark, [entry for entry in sys.path if "rla/startup" in entry])
        sys.exit(3)
    """)  # fmt: skip
    site = project.write("site/sitecustomize.py", "mark = 'theirs'").parent
    path = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])
    with project.write("input", "typed\n").open() as typed:
        options = ["--name", "first try", "--tag", "a"]
        arguments = ["--lr", "0.1", "--hf-token", "hunter2hunter2"]
        result = captured(project, *arguments, options=options, stdin=typed, env={"PYTHONPATH": path}, status=3)
    assert result.stdout == "before any logging\ntyped theirs []\n" and not warnings_in(result.stderr)
    run = project.only_run()
    assert (run.task, run.name, run.tags, run.status, run.params["lr"]) == ("train", "first try", ["a"], "failed", 0.1)
    assert curves(run) == {"loss": [(10, 0.5)], "reward": [(10, 2)]} and len(run.metrics()) == 1
    assert "before any logging" in (run.log_dir / "output.log").read_text() and (run.code_dir / "train.py").exists()
    assert not any(b"hunter2" in data for data in files_under(project.root).values())


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, "interrupted"), (signal.SIGKILL, "crashed")])
def test_a_signal_reaches_the_script_and_loses_nothing(project, number, status):
    script(project, """
        import time, wandb
        wandb.init(project="project", config={"lr": 1})
        Writer("logs").add_scalar("a", 1, 7)
        wandb.log({"b": 2}, step=7)
        print("ready")
        time.sleep(60)
    """)  # fmt: skip
    process = project.spawn(*words(), program="-m")
    wait_for_line(process, "ready")
    process.send_signal(number)
    assert process.wait() == -number
    run = project.only_run()
    assert (run.task, run.params, run.status) == ("project", {"lr": 1}, status)
    assert curves(run) == {"a": [(7, 1)], "b": [(7, 2)]}


def test_a_run_that_the_script_has_finished_is_so_after_an_abrupt_exit(project):
    project.write("train.py", "import os, wandb; wandb.init(); wandb.log({'a': 1}); wandb.finish(); os._exit(0)")
    captured(project)
    assert (project.only_run().status, project.only_run().summary["a"]["last"]) == ("finished", 1)


def test_a_script_that_fails_before_it_logs_has_a_run_but_its_help_has_none(project):
    project.write("train.py", "import argparse\nargparse.ArgumentParser().parse_args()\nimport no_such_module")
    assert not captured(project, "--help").stderr and not (project.root / "log").exists()
    captured(project, options=["--task", "given"], status=1)
    run = project.only_run()
    assert (run.task, run.status, manifest(run)["source"]["script"]) == ("given", "failed", "train.py")
    assert (run.log_dir / "output.log").read_text().count("ModuleNotFoundError") == 1


def test_a_shells_helpers_make_no_run_and_a_lost_script_is_warned_of(project):
    script(project, 'Writer("logs").add_scalar("a", 1, 0)')
    shell = ["sh", "-c", '"$0" -c pass; "$0" $1 train.py; true', sys.executable]
    (warning,) = warnings_in(captured(project, "-I", program=shell).stderr)
    assert "no run was recorded" in warning
    assert not warnings_in(captured(project, program=shell).stderr)
    assert curves(project.only_run()) == {"a": [(0, 1)]}


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("top", ["", "import wandb; wandb.init(project='project')"])
def test_workers_log_to_the_one_run(project, method, top):
    script(project, f"""
        import multiprocessing, subprocess
        {top}

        def work(number):
            Writer(f"logs/{{number}}").add_scalar("a", number, 0)

        if __name__ == "__main__":
            for number in (1, 2):
                worker = multiprocessing.get_context("{method}").Process(target=work, args=(number,))
                worker.start()
                worker.join()
            subprocess.run([sys.executable, "-c", "pass"], check=True)
    """)  # fmt: skip
    assert not warnings_in(captured(project).stderr)
    run = project.only_run()
    assert (run.status, curves(run)) == ("finished", {"a": [(0, 1)], "2/a": [(0, 2)]})
    assert run.summary["2/a"]["last"] == 2


def test_text_that_comes_before_init_leaves_the_task_to_it(project):
    script(project, """
        import tensorboardX, wandb
        tensorboardX.SummaryWriter("logs").add_text("args", '{"size": 2, "lr": 0}')
        wandb.init(project="project", config={"lr": 1})
    """)  # fmt: skip
    captured(project)
    assert (project.only_run().task, project.only_run().params) == ("project", {"lr": 1, "size": 2})


def test_each_init_is_a_run_and_what_follows_the_last_finish_joins_it(project):
    script(project, """
        import wandb
        for seed in (0, 1):
            writer = Writer(f"logs/{seed}")
            writer.add_scalar("early", seed, 0)
            with wandb.init(config={"seed": seed}, name=f"seed {seed}", mode="disabled"):
                writer.add_scalar("a", seed, 1)
        writer.add_scalar("late", 1, 2)
    """)  # fmt: skip
    captured(project)
    first, second = sorted(rla.runs(project.root), key=lambda run: run.params["seed"])
    assert (first.name, first.status, curves(first)) == ("seed 0", "finished", {"early": [(0, 0)], "a": [(1, 0)]})
    assert curves(second) == {"early": [(0, 1)], "a": [(1, 1)], "late": [(2, 1)]}


def test_with_the_three_lines_a_captured_script_resumes(project):
    script(project, """
        import os, rla, wandb
        run = rla.start("task", resume="auto")
        wandb.init(project="ignored", config={"lr": 1})
        writer, state = Writer("logs"), {"sum": 0}
        run.track(state=state)
        for step in run.steps(6, checkpoint_every=2):
            state["sum"] += step
            wandb.log({"counted": state["sum"]})
            writer.add_scalar("written", state["sum"], 10 * step)
            if step == 4 and "KILL" in os.environ:
                import time; time.sleep(0.2)
                os.kill(os.getpid(), 9)
        wandb.finish()
    """)  # fmt: skip
    captured(project, env={"KILL": "1"}, status=-9)
    assert not warnings_in(captured(project).stderr)
    run, sums = project.only_run(), [0, 1, 3, 6, 10, 15]
    assert curves(run) == {"counted": list(enumerate(sums)), "written": list(zip(range(0, 60, 10), sums, strict=True))}
    assert (run.status, run.params, len(run.resumes)) == ("finished", {"lr": 1}, 1)


def test_a_sweep_captures_each_trial_and_a_rerun_repeats_one(project):
    script(project, """
        import wandb
        wandb.init(project="project", config={"width": 3})
        Writer("logs").add_scalar("a", float(sys.argv[2]), 0)
    """)  # fmt: skip
    project.run("rla", "sweep", "--capture", "--grid", "lr=0.5,2", "--", sys.executable, "train.py", program="-m")
    runs = sorted(rla.runs(project.root), key=lambda run: run.params["lr"])
    assert [(run.params, run.sweep, curves(run)) for run in runs] == [
        ({"width": 3, "lr": lr}, "train", {"a": [(0, lr)]}) for lr in (0.5, 2)
    ]
    project.run("rla", "rerun", runs[0].record_date, program="-m")
    (again,) = [run for run in rla.runs(project.root) if run.rerun_of]
    assert (again.task, again.params, curves(again)) == ("project", runs[0].params, {"a": [(0, 0.5)]})


def test_a_killed_trial_keeps_the_rows_before_the_scripts_own_checkpoint(project):
    script(project, """
        import os, pathlib
        saved = pathlib.Path("checkpoint")
        is_first, writer = not saved.exists(), Writer(f"logs/{os.getpid()}")
        writer.add_scalar("size", 7, 0)
        for step in range(0 if is_first else int(sys.argv[2]), 6):
            writer.add_scalar("a", step if is_first else -step, step)
            if is_first and step == 4:
                saved.touch()
                os.kill(os.getpid(), 9)
    """)  # fmt: skip
    sweep = ["rla", "sweep", "--capture", "--grid", "start=0,3,5", "--", sys.executable, "train.py"]
    project.run(*sweep, program="-m")
    for run in rla.runs(project.root):
        assert curves(run)["a"] == [(step, step if step < run.params["start"] else -step) for step in range(6)]
        assert [row["time-step"] for row in csv_rows(run) if row["a"]] == list("012345")
    assert len(rla.runs(project.root)) == 3


def test_rla_resume_captures_again(project):
    script(project, """
        import os, wandb
        run = wandb.init(id="abc", resume="allow")
        wandb.log({"a": run.step})
        os._exit(0 if run.resumed else 9)
    """)  # fmt: skip
    captured(project, status=9)
    project.run("rla", "resume", "latest", program="-m")
    assert curves(project.only_run()) == {"a": [(0, 0), (1, 1)]} and not (project.folder / "wandb").exists()


@pytest.mark.parametrize("with_wandb", [False, True])
def test_each_job_of_a_hydra_multirun_has_its_own_run_and_ending(project, with_wandb):
    script(project, f"""
        import hydra, wandb

        @hydra.main(version_base=None, config_path=None)
        def main(config):
            if {with_wandb}:
                wandb.init(config=config, reinit=True)
            Writer("logs").add_scalar("a", config.lr, 0)
            assert config.lr != 2

        main()
    """)  # fmt: skip
    captured(project, "--multirun", "+lr=1,2,3", status=1)
    found = {run.params["lr"]: (run.status, curves(run)) for run in rla.runs(project.root)}
    assert found == {lr: ("failed" if lr == 2 else "finished", {"a": [(0, lr)]}) for lr in (1, 2, 3)}


def test_ranks_share_one_run_whose_curves_are_rank_0s(project):
    script(project, """
        import os, time, wandb
        rank = int(os.environ["RANK"])
        wandb.init(config={"local_rank": rank})
        while not rank and not os.path.exists("written"):
            time.sleep(0.01)
        Writer(f"logs/{rank}").add_scalar("a", rank, 0)
        open("written", "w").close()
    """)  # fmt: skip
    launch = 'export WORLD_SIZE=2 MASTER_PORT=1; RANK=1 "$0" train.py & RANK=0 "$0" train.py; wait'
    captured(project, program=["sh", "-c", launch, sys.executable])
    assert curves(project.only_run()) == {"a": [(0, 0)]}


def test_a_pool_follows_the_script_from_run_to_run(project):
    script(project, """
        import multiprocessing, wandb

        def work(seed):
            Writer(f"logs/{seed}").add_scalar("a", seed, 0)

        with multiprocessing.get_context("fork").Pool(1) as pool:
            for seed in (0, 1):
                with wandb.init(config={"seed": seed}):
                    pool.apply(work, (seed,))
    """)  # fmt: skip
    captured(project)
    assert {run.params["seed"]: curves(run) for run in rla.runs(project.root)} == {n: {"a": [(0, n)]} for n in (0, 1)}


def test_wandbs_modules_and_version_are_there_for_libraries(project):
    project.write("train.py", """
        import importlib.metadata, importlib.util
        assert importlib.util.find_spec("wandb")
        import wandb, wandb.sdk.lib.runid
        from wandb.errors import CommError
        from wandb.integration.keras import WandbMetricsLogger
        from wandb.sdk.lib.config_util import ConfigError
        from wandb.wandb_run import Run

        assert importlib.metadata.version("wandb") == wandb.__version__ and issubclass(CommError, wandb.Error)
        assert isinstance(wandb.init(id=wandb.sdk.lib.runid.generate_id()), Run)
    """)  # fmt: skip
    assert not warnings_in(captured(project).stderr) and project.only_run().status == "finished"


def test_mistakes_in_the_options_are_refused_before_the_script_starts(project):
    project.write("train.py", "")
    project.write("file", "")
    assert "rla run -- python train.py" in cli("run", "--", "train.py", status=1).output
    for options, cause in [(["--root", "file/x"], "--root"), (["--config", "no.yaml"], "no.yaml")]:
        result = subprocess.run([sys.executable, "-m", *words(options=options)], capture_output=True, text=True)
        assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr
