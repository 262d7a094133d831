import json
import os
import shlex
import signal
import sys

import pytest

import rla
from tests.support import PASSWORD, csv_rows, files_under, history, manifest, wait_until
from tests.sweep.trials import STEPS, WITH_START, attempts, finish, singleton

GRID = ["--grid", "lr=0.1,0.2", "--jobs", 2]
ACTIVATED = {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}


def kill_trials(sweeps):
    for *_, pid in sweeps.starts()[-2:]:
        os.kill(int(pid), signal.SIGKILL)


@pytest.mark.quick
def test_a_second_launch_skips_what_is_finished_and_adds_new_cells(project, sweeps):
    project.script(WITH_START).commit_all()
    plan = sweeps.run(*GRID, "--dry-run")
    assert "train.py --lr 0.2" in plan and not project.root.exists()
    sweeps.rla(*shlex.split("sweep --name s --root runs --grid lr=0.1,0.2 --jobs 2 -- python train.py"), env=ACTIVATED)
    assert "3 trials, 1 to run" in sweeps.run("--grid", "lr=0.3,0.2,0.1")
    assert len(sweeps.histories()) == len(sweeps.starts()) == 3
    runs = rla.runs(project.root, where="sweep == 's' and lr < 0.25")
    assert list(runs.table()["sweep"]) == ["s", "s"] and set(runs.curves("x", by="sweep")["sweep"]) == {"s"}
    assert manifest(runs[0])["git"]["commit"] == project.git("rev-parse", "HEAD").strip()
    assert files_under(runs[0].code_dir) == {"train.py": (project.folder / "train.py").read_bytes()}
    assert [(trial["status"], trial["step"]) for trial in sweeps.status()] == [("finished", STEPS - 1)] * 3
    assert not (project.folder / "elsewhere").exists() and not list(project.root.glob("sweeps/s/trials/*/work"))
    assert "another command" in sweeps.run(*GRID, command=["train.py", "--seed", "1"], status=1)


@pytest.mark.parametrize(
    ("script", "starts"),
    [
        (WITH_START, 2),
        (singleton(restores=True), 2),
        (singleton(restores=False), 3),
        (WITH_START.replace("run.steps(", "range(").replace("run.log(state)", "run.log(state, step)"), 3),
        (WITH_START.replace("run.track(state=state)", "pass"), 3),
    ],
    ids=["start", "singleton", "singleton that never restores", "start that counts from 0", "nothing tracked"],
)
def test_everything_is_killed_and_the_next_launch_goes_on(project, sweeps, script, starts):
    project.script(script)
    sweeps.hold.touch()
    launcher = sweeps.start("--grid", "lr=0.2")
    sweeps.wait_for_step(runs=1)
    launcher.kill()
    os.kill(attempts(project.root)[0]["holder"]["pid"], signal.SIGKILL)
    kill_trials(sweeps)
    sweeps.hold.unlink()
    sweeps.run("--grid", "lr=0.2")
    assert len(sweeps.starts()) == starts
    project.run("--lr", 0.2, env=sweeps.environment)
    (alone,) = rla.runs(project.folder / "elsewhere")
    assert sweeps.histories() == {(0.2, 0): history(alone).to_csv()}
    assert [int(row["time-step"]) for row in csv_rows(project.only_run())] == list(history(alone)["time-step"])


def test_trials_that_outlive_their_launcher_are_not_started_again(project, sweeps):
    project.script(WITH_START)
    sweeps.hold.touch()
    grid = ["--seeds", 3, "--gpus", "4,7"]
    first = sweeps.start(*grid)
    sweeps.wait_for_step(runs=2)
    first.kill()
    later = [sweeps.start(*grid) for _ in range(2)]
    for launcher in later:
        assert "3 to run" in launcher.stdout.readline()
    assert [trial["status"] for trial in sweeps.status()] == ["running", "running", "queued"]
    assert sorted(record["gpus"] for record in attempts(project.root)) == [["4"], ["7"]]
    sweeps.hold.unlink()
    assert all("3 finished" in finish(launcher) for launcher in later)
    assert len(sweeps.histories()) == len(sweeps.starts()) == 3


def test_ctrl_c_and_cancel_let_trials_save_and_a_killed_one_goes_on_by_itself(project, sweeps):
    project.script(WITH_START)
    # The shell dies of the signal at once, and the script behind it must still get one.
    project.write("job.sh", f'"{sys.executable}" train.py "$@"\necho done\n')
    launch = ["sweep", "--name", "s", *GRID, "--", "sh", "job.sh"]
    sweeps.hold.touch()
    launcher = sweeps.spawn(*launch, start_new_session=True)
    sweeps.wait_for_step(runs=2)
    os.killpg(launcher.pid, signal.SIGINT)
    assert "2 interrupted" in finish(launcher, status=130)
    saved = [run.checkpoints()[-1] for run in rla.runs(project.root, where="status == 'interrupted'")]
    assert len(saved) == 2 and min(saved) >= 21

    launcher = sweeps.spawn(*launch)
    sweeps.wait_for_step(runs=2, step=max(saved) + 2)
    kill_trials(sweeps)
    wait_until(lambda: len(sweeps.starts()) == 6)
    assert "2 interrupted" in sweeps.rla("sweep", "cancel")
    finish(launcher, status=1)
    sweeps.hold.unlink()
    sweeps.rla(*launch)
    sweeps.assert_as_undisturbed(*GRID)


def test_a_failed_trial_is_shown_retried_up_to_the_limit_and_mended_by_a_new_source(project, sweeps):
    script = "rla.start('demo', {'lr': 1, 'seed': 0}).log({'x': 1})\nprint('out of \\x1b[2Jluck')\nraise SystemExit(3)"
    project.script(script)
    options = ["--seeds", 1, "--retries", 1]
    output = sweeps.run(*options, status=1)
    assert "exit status 3" in output and "out of \\x1b[2Jluck" in output
    assert project.only_run().status == "failed" and "SystemExit: 3" in manifest(project.only_run())["traceback"]
    project.script(script.replace("(3)", "(0)"))
    output = sweeps.run(*options, status=1)
    assert "changed since the sweep froze its source (train.py)" in output and "No retries are left" in output
    assert "0 to run" in sweeps.run(*options, status=1) and len(attempts(project.root)) == 2
    assert "luck" in sweeps.rla("sweep", "status")
    sweeps.run(*options, "--new-source")
    assert sweeps.histories() == {(1, 0): ",time-step,x\n0,0,1\n"}


def test_a_bad_exit_status_fails_the_run_however_the_script_exits(project, sweeps):
    project.script("""
        def main():
            rla.start("demo", {"how": sys.argv[2]}).log({"x": 1})
            if sys.argv[2] == "inside":
                sys.exit(1)
            if sys.argv[2] == "bare":
                os._exit(1)
            return 1
        sys.exit(main())
    """)
    assert "3 failed" in sweeps.run("--grid", "how=inside,around,bare", "--jobs", 2, status=1)
    assert [run.status for run in rla.runs(project.root)] == ["failed"] * 3


def test_a_trial_that_is_killed_every_time_is_given_up(project, sweeps):
    project.write("train.py", "import os\nos.kill(os.getpid(), 9)")
    assert "1 interrupted" in sweeps.run("--seeds", 1, status=1)
    assert [record["reason"] for record in attempts(project.root)] == ["killed by SIGKILL"] * 5


def test_a_script_with_several_runs_ends_with_each_once(project, sweeps):
    project.script("""
        for lr in (1, 2, 2):
            with rla.start("demo", {"lr": lr}, resume="2020/01/01/00-00-00-000000", config={"LOG_USED": "csv"}) as run:
                for step in run.steps(4, checkpoint_every=2):
                    run.log({"x": step * lr})
                    if (lr, step) == (2, 2) and not os.path.exists("was-killed"):
                        open("was-killed", "w").close()
                        os.kill(os.getpid(), signal.SIGKILL)
    """)
    sweeps.run("--seeds", 1)
    runs = [(run.status, list(run.metrics()["x"])) for run in rla.runs(project.root)]
    assert runs == [("finished", [0, 1, 2, 3]), ("finished", [0, 2, 4, 6]), ("finished", [0, 2, 4, 6])]


def test_the_ranks_of_a_trial_share_one_run_in_the_sweeps_root(project, sweeps):
    project.script("""
        with rla.start("demo", root="elsewhere") as run:
            for step in run.steps(2):
                run.log_mean({"rank": int(os.environ["RANK"])})
    """)
    rank = f'WORLD_SIZE=2 "{sys.executable}" train.py'
    project.write("job.sh", f"RANK=1 {rank} &\nRANK=0 {rank}\nwait $!")
    sweeps.rla("sweep", "--seeds", 1, "--", "sh", "job.sh")
    assert list(project.only_run().metrics()["rank"]) == [0.5, 0.5]


def test_values_reach_a_script_without_runs_as_they_were_typed(project, sweeps):
    project.write(
        "train.py",
        """
        import argparse, json, os
        parser = argparse.ArgumentParser()
        parser.add_argument("--v")
        seen = [parser.parse_args().v, *map(os.environ.get, ["CUDA_VISIBLE_DEVICES", "RANK", "SLURM_PROCID"])]
        json.dump(seen, open("seen.out", "w"))
        """,
    )
    typed = """v=a b,it's,"x,y",$(touch hacked),`id`;*,-1e-3,--help,"",[64,64],中文"""
    sweeps.run("--grid", typed, "--jobs", 2, env={"CUDA_VISIBLE_DEVICES": "3", "RANK": "1", "SLURM_PROCID": "1"})
    seen = [json.loads(file.read_bytes()) for file in project.root.rglob("seen.out")]
    values = ["a b", "it's", "x,y", "$(touch hacked)", "`id`;*", "-1e-3", "--help", "", "[64,64]", "中文"]
    assert sorted(seen) == sorted([value, "3", None, None] for value in values)
    assert not list(project.folder.rglob("hacked"))


def test_trials_use_frozen_source_and_the_projects_data_and_private_yaml(project, sweeps):
    project.write("private.yaml", f"LOG_USED: csv\nREMOTE_SETTING:\n  password: {PASSWORD}\n")
    for name, text in {"data/a.txt": "1", "lib/b.dat": "2", "../corpus/c.txt": "3", "settings.json": "4"}.items():
        project.write(name, text)
    project.write("lib/helper.py", "VALUE = '5'")
    project.script("""
        import helper
        from pathlib import Path
        here = Path(__file__).resolve().parent
        while os.path.exists(os.environ["HOLD"]):
            time.sleep(0.01)
        tester.configure("demo", here / "private.yaml")
        tester.log_files_gen()
        print(tester.private_config["REMOTE_SETTING"]["password"])
        files = ["data/a.txt", here / "lib/b.dat", "../corpus/c.txt", sys.argv[1]]
        logger.record_tabular("read", int("".join(Path(file).read_text() for file in files) + helper.VALUE))
        logger.dump_tabular()
    """)
    sweeps.hold.touch()
    command = [project.folder / "train.py", project.folder / "settings.json"]
    launcher = sweeps.start("--seeds", 2, command=command, env={"PYTHONPATH": str(project.folder / "lib")})
    wait_until(lambda: attempts(project.root))
    for name in ("train.py", "settings.json", "lib/helper.py"):
        project.write(name, "broken(")
    sweeps.hold.unlink()
    finish(launcher)
    assert [run.summary["read"]["last"] for run in rla.runs(project.root)] == [12345, 12345]
    assert not [name for name, data in files_under(project.root).items() if PASSWORD.encode() in data]
    assert not [path for path in project.root.rglob("*") if path.is_symlink()]
    assert (project.folder / "data/a.txt").read_text() == "1"


def test_the_table_is_live_on_a_terminal(project, sweeps):
    pty, pyte = pytest.importorskip("pty"), pytest.importorskip("pyte")
    project.script(WITH_START)
    sweeps.hold.touch()
    ours, theirs = pty.openpty()
    launcher = sweeps.start("--seeds", 2, stdout=theirs, env={"TERM": "xterm", "COLUMNS": "100", "LINES": "24"})
    os.close(theirs)
    screen = pyte.Screen(100, 24)
    stream = pyte.ByteStream(screen)

    def shows_progress():
        stream.feed(os.read(ours, 1 << 16))
        rows = [line.split()[1:3] for line in screen.display if "seed=" in line]
        return len(rows) == 2 and rows[0][0] == "running" and rows[0][1].isdigit() and rows[1] == ["queued", "-"]

    wait_until(shows_progress)
    launcher.terminate()
    assert launcher.wait(100) == 143
    os.close(ours)
