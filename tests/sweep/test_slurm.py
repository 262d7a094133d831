import json
import sys
from collections import Counter

import pytest

import rla
from tests.redaction.searching import leaks
from tests.sweep.clusters import Slurm
from tests.sweep.trials import WITH_START, attempts, finish

TOKEN = "madeUp1token"
GRID = ["--grid", "lr=0.1,0.2,0.3"]
ON_SLURM = [*GRID, "--backend", "slurm", "--cpus-per-trial", 1, "--option", "time=30", "--grace", 90]
ON_SLURM += ["--name", "s", "--", "env", f"HF_TOKEN={TOKEN}", "sh", "job.sh"]


@pytest.fixture
def slurm(sweeps, monkeypatch):
    with Slurm(monkeypatch) as cluster:
        sweeps.prefix = cluster.head.prefix(sweeps.project.folder)
        yield cluster


def test_jobs_that_are_cancelled_save_and_end_like_local_ones(project, sweeps, slurm):
    slurm.start()
    project.script(f'assert os.environ.get("HF_TOKEN", "made").startswith("made"){WITH_START}')
    project.write("job.sh", '[ "$2" = 0.2 ] && step=srun\nexec $step sh inner.sh "$@"\n')
    project.write("inner.sh", f'"{sys.executable}" train.py "$@" && echo done\n')
    assert "partition" in sweeps.run(*GRID, "--backend", "slurm", "--option", "partition=none", status=1)
    sweeps.hold.touch()
    sweeps.rla("sweep", "--detach", *ON_SLURM)
    sweeps.wait_for_step(runs=2)
    launcher = sweeps.spawn("sweep", *ON_SLURM)
    launcher.stdout.readline()
    _, _, waiting = sorted(slurm.jobs())
    description = slurm.head.run("scontrol", "show", "job", waiting)
    assert "ArrayTaskId=2" in description and "TimeLimit=00:30:00" in description
    (script,) = project.root.glob("sweeps/s/slurm/[0-9]*.sh")
    assert "--signal=B:USR2@90" in script.read_text()

    assert "2 interrupted" in sweeps.rla("sweep", "cancel", "s")
    finish(launcher, status=1)
    assert slurm.jobs() == {}
    assert [run.checkpoints()[-1] >= 21 for run in rla.runs(project.root)] == [True, True]
    sweeps.hold.unlink()
    assert "3 finished" in sweeps.rla("sweep", *ON_SLURM)
    assert sorted(record["status"] for record in attempts(project.root)) == ["finished"] * 3 + ["interrupted"] * 2
    assert leaks([TOKEN], project.root) == []
    sweeps.assert_as_undisturbed(*GRID)


def test_trials_beyond_a_sites_limits_are_submitted_as_places_come_free(project, sweeps, slurm):
    # A job that is over still counts, until Slurm forgets it.
    slurm.start(cpus=8, settings="MaxArraySize=5\nMaxJobCount=7\nMinJobAge=2")
    project.write("job.sh", 'echo "$2" >> "$STARTS"\n')
    output = sweeps.rla("sweep", "--name", "s", "--seeds", 8, "--backend", "slurm", "--", "sh", "job.sh")
    assert "not submitted yet, because of Slurm's answer (MaxJobCount)" in output and "8 finished" in output
    assert sorted(sweeps.starts()) == [[str(seed)] for seed in range(8)]
    (record,) = project.root.glob("sweeps/s/launches/*.slurm")
    arrays = Counter(job.partition("_")[0] for job in json.loads(record.read_bytes())["jobs"].values())
    assert 1 < max(arrays.values()) <= 5 and arrays.total() == 8
