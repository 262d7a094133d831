"""Scripts that were not written with a sweep's attempts in mind."""

import os
import shutil

import rla
from tests.support import files_under
from tests.sweep.trials import attempts

KILL_ONCE = """
def kill_once():
    if not os.path.exists(os.environ["STARTS"]):
        open(os.environ["STARTS"], "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_script_with_files_of_its_own_starts_without_them_and_they_are_kept(project, sweeps):
    project.script(f"""{KILL_ONCE}
from pathlib import Path
with rla.start("demo") as run:
    (run.results_dir / "videos").mkdir()
    own = [run.checkpoint_dir / "step", Path("step")]
    for step in range(max(int(file.read_text()) if file.exists() else 0 for file in own), 6):
        run.log(dict(x=step), step)
        for file in own:
            file.write_text(str(step + 1))
        if step == 3:
            kill_once()
""")
    sweeps.run("--seeds", 1)
    assert list(project.only_run().metrics()["x"]) == list(range(6))
    kept = [data for name, data in files_under(project.root / "sweeps").items() if name.endswith("/step")]
    assert sorted(kept) == [b"4", b"4", b"6"]


def test_a_run_that_stopped_early_does_not_train_on(project, sweeps):
    project.script(f"""{KILL_ONCE}
with rla.start("demo") as run:
    run.track(state=dict())
    for step in run.steps(10):
        run.log(dict(x=step))
        if step == 3:
            run.checkpoint(wait=True)
            break
kill_once()
""")
    sweeps.run("--seeds", 1)
    run = project.only_run()
    assert (run.status, list(run.metrics()["x"]), run.checkpoints()) == ("finished", [0, 1, 2, 3], [3])


def test_folds_that_never_load_their_checkpoints_are_all_given_up_at_once(project, sweeps):
    project.script(f"""{KILL_ONCE}
tester.configure("demo")
for fold in range(4):
    tester.set_hyper_param(fold=fold), tester.log_files_gen()
    logger.record_tabular("x", fold), logger.dump_tabular()
    tester.save_checkpoint(fold)
tester.finish()
kill_once()
""")
    sweeps.run("--seeds", 1)
    assert [list(run.metrics()["x"]) for run in rla.runs(project.root)] == [[0], [1], [2], [3]]
    assert len(attempts(project.root)) == 3


def test_another_program_is_another_command(project, sweeps):
    for name, status in [("ppo.sh", 0), ("sac.sh", 1)]:
        project.write(name, "#!/bin/sh\n").chmod(0o755)
        output = sweeps.rla("sweep", "--name", "s", "--seeds", 1, "--", f"./{name}", status=status)
    assert "another command: ./ppo.sh" in output


def test_a_copied_project_gives_its_own_data_and_shared_files_are_pointed_out(project, sweeps, tmp_path):
    project.write("level.dat", "1"), project.write("best.pt", ""), project.write("../shared/helper.py", "")
    os.symlink("../shared", project.folder / "lib")
    project.script("""
        rla.start("demo", {"seed": sys.argv[2]}).log({"level": int(open("level.dat").read())})
        open("best.pt", "w").write("weights")
    """)
    output = sweeps.run("--seeds", 1)
    assert "best.pt changed meanwhile" in output and "linked folders are copied only" in output
    project.folder = shutil.copytree(project.folder, tmp_path / "copy", symlinks=True)
    project.write("level.dat", "2"), project.write("train.py", "broken(")
    sweeps.run("--seeds", 2)
    assert [run.summary["level"]["last"] for run in rla.runs(project.folder / "runs")] == [1, 2]
