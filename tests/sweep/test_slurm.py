import sys

import pytest

import rla
from tests.redaction.searching import leaks
from tests.support import wait_until
from tests.sweep.clusters import Slurm
from tests.sweep.trials import WITH_START, attempts, finish

TOKEN = "madeUp1token"
GRID = ["--grid", "lr=0.1,0.2,0.3"]
ON_SLURM = [*GRID, "--backend", "slurm", "--cpus-per-trial", 1, "--option", "time=30", "--grace", 90]
ON_SLURM += ["--name", "s", "--", "env", f"HF_TOKEN={TOKEN}", "sh", "job.sh"]


@pytest.fixture
def slurm(sweeps, monkeypatch):
    with Slurm(monkeypatch) as cluster:
        cluster.start()
        sweeps.prefix = cluster.head.prefix(sweeps.project.folder)
        yield cluster


def test_jobs_that_are_requeued_warned_and_cancelled_end_like_local_ones(project, sweeps, slurm):
    project.script(f'assert os.environ.get("HF_TOKEN", "made").startswith("made"){WITH_START}')
    project.write("job.sh", f'[ "$2" = 0.2 ] && step=srun\nexec $step "{sys.executable}" train.py "$@"\n')
    assert "partition" in sweeps.run(*GRID, "--backend", "slurm", "--option", "partition=none", status=1)
    sweeps.hold.touch()
    sweeps.rla("sweep", "--detach", *ON_SLURM)
    sweeps.wait_for_step(runs=2)
    launcher = sweeps.spawn("sweep", *ON_SLURM)
    launcher.stdout.readline()
    preempted, out_of_time, waiting = sorted(slurm.jobs())
    description = slurm.head.run("scontrol", "show", "job", waiting)
    assert "ArrayTaskId=2" in description and "TimeLimit=00:30:00" in description
    (script,) = project.root.glob("sweeps/s/slurm/[0-9]*.sh")
    assert "--signal=B:USR2@90" in script.read_text()

    slurm.head.run("scontrol", "hold", waiting)
    slurm.head.run("scontrol", "requeue", preempted)
    # What Slurm sends before the time limit, which cannot be under a minute.
    slurm.head.run("scancel", "--batch", "--signal=USR2", out_of_time)
    for job in (preempted, out_of_time):
        slurm.hurry(job)
    wait_until(lambda: len(sweeps.starts()) == 4, 150)
    assert [run.checkpoints()[-1] >= 21 for run in rla.runs(project.root)] == [True, True]

    assert "2 interrupted" in sweeps.rla("sweep", "cancel", "s")
    finish(launcher, status=1)
    assert slurm.jobs() == {}
    sweeps.hold.unlink()
    assert "3 finished" in sweeps.rla("sweep", *ON_SLURM)
    assert sorted(record["status"] for record in attempts(project.root)) == ["finished"] * 3 + ["interrupted"] * 4
    assert leaks([TOKEN], project.root) == []
    sweeps.assert_as_undisturbed(*GRID)
