import json
import os
import sys
from collections import Counter

import pytest

import rla
from rla.sweep.backends.slurm_commands import environment_for_sbatch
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
    options = ["--name", "s", "--seeds", 8, "--backend", "slurm", "--option", "partition=main"]
    users_defaults = {"SBATCH_PARTITION": "none", "SBATCH_JOB_NAME": "mine", "SQUEUE_NAMES": "x", "SQUEUE_STATES": "S"}
    output = sweeps.rla("sweep", *options, "--", "sh", "job.sh", env=users_defaults)
    assert "not submitted yet, because of Slurm's answer (MaxJobCount)" in output and "8 finished" in output
    assert sorted(sweeps.starts()) == [[str(seed)] for seed in range(8)]
    (record,) = project.root.glob("sweeps/s/launches/*.slurm")
    arrays = Counter(job.partition("_")[0] for job in json.loads(record.read_bytes())["jobs"].values())
    assert 1 < max(arrays.values()) <= 5 and arrays.total() == 8


def test_a_launcher_in_a_job_passes_on_nothing_of_that_job(monkeypatch):
    kept = ["SLURM_CONF", "SLURM_MPI_TYPE", "SBATCH_ACCOUNT"]
    hidden = ["SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "SLURM_CPU_BIND", "SLURM_MEM_PER_NODE", "SBATCH_TIMELIMIT"]
    for name in kept + hidden:
        monkeypatch.setenv(name, "1")
    with environment_for_sbatch({"time": "30"}):
        assert [name for name in kept + hidden if name in os.environ] == kept
    assert os.environ.keys() >= set(hidden)


@pytest.mark.parametrize(("queue", "status", "message"), [("7", 0, "not submitted yet"), ("", 1, "takes no job")])
def test_a_users_limit_is_waited_out_unless_it_is_zero(project, sweeps, tmp_path, queue, status, message):
    # A real one needs an accounting database. These are the words of Slurm 22.05.
    refusal = "sbatch: error: QOSMaxSubmitJobPerUserLimit\nallocation failure: Job violates accounting/QOS policy"
    for name, text in {
        "sbatch": f"echo '{refusal}' >&2; exit 1",
        "squeue": f"printf '{queue}'",
        "scontrol": "",
    }.items():
        project.write(tmp_path / "bin" / name, f"#!/bin/sh\n{text}\n").chmod(0o755)
    project.script("")
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    output = sweeps.run("--seeds", 2, "--backend", "slurm", "--detach", status=status, env={"PATH": path})
    assert message in output and "(QOSMaxSubmitJobPerUserLimit)" in output


def test_a_root_that_slurm_cannot_name_is_refused(project, sweeps, tmp_path):
    project.write(tmp_path / "bin" / "sbatch", "#!/bin/sh\n").chmod(0o755)
    project.script("")
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    output = sweeps.run("--root", "a\\b", "--seeds", 1, "--backend", "slurm", status=1, env={"PATH": path})
    assert "without a backslash" in output
