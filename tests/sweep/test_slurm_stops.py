"""Each way in which Slurm stops a job, against each way of starting the script. All share one cluster and one wait."""

import os
import re
import sys
from pathlib import Path

import rla
from tests.support import REPOSITORY, history, wait_until
from tests.sweep.clusters import Slurm

STEPS = 400
PREEMPTION = """
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=low Nodes=ALL PriorityTier=0 GraceTime=600
"""
# While HOLD exists, a step takes a second, and needs more batches than the workers have fetched ahead.
TRAIN = f"""
import os, random, sys, time
import rla

def train():
    job, rank = sys.argv[2] if "--job" in sys.argv else os.environ["JOB"], os.environ.get("RANK", "0")
    has_loader = "loader" in job and rank == "0" and os.path.exists(os.environ["HOLD"])
    if has_loader:
        import torch
    random.seed(0)
    state = {{"x": 0.0}}
    with rla.start("demo", {{"job": job}}, resume="auto", config={{"LOG_USED": [], "SYSTEM_METRICS": False}}) as run:
        run.track(state=state)
        batches = iter(torch.utils.data.DataLoader(range(10**6), num_workers=1) if has_loader else range(10**6))
        for step in run.steps({STEPS}):
            with open(os.path.join(os.environ["STEPS"], f"{{job}}-{{rank}}"), "a") as steps:
                print(step, file=steps)
            state["x"] += random.gauss(0, 1)
            for _ in range(5):
                if os.path.exists(os.environ["HOLD"]):
                    time.sleep(0.2)
                    next(batches)
            run.log(state)

if __name__ == "__main__":
    train()
"""
TRIAL = """
case $2 in
    *torchrun*) exec srun torchrun --standalone --nproc-per-node 2 train.py "$@" ;;
    *bash*) srun bash inner.sh "$@" || exit 1 ;;  # as torchrun ends
    *) python train.py "$@" && echo done ;;
esac
"""
TRIALS = ["limit_torchrun_loader", "limit_bash", "requeue_torchrun_loader", "requeue_bash_loader", "requeue_sh"]


def recipe(heading):
    page = (REPOSITORY / "docs/clusters.md").read_text(encoding="utf-8")
    return re.search(rf"(?ms)^### {heading}\n.*?^```\w+\n(.*?)^```", page)[1]


def test_every_stop_saves_and_the_job_goes_on_exactly(project, sweeps, monkeypatch, tmp_path):
    project.write("train.py", TRAIN)
    project.write("trial.sh", TRIAL)
    project.write("inner.sh", 'site_command && python train.py "$@" && echo done\n')
    project.write("plain.sh", recipe("sbatch with one process"))
    project.write("ranks.sh", recipe("sbatch with srun or torchrun"))
    project.write("step.sh", re.sub("torchrun .* train.py", "python train.py", recipe("sbatch with srun or torchrun")))
    project.write("submit.py", recipe("submitit"))
    steps = tmp_path / "steps"
    steps.mkdir()
    (tmp_path / "site.sh").write_text("site_command() { true; }\n")
    sweeps.hold.touch()

    def steps_of(job):
        file = steps / f"{job}-0"
        return list(map(int, file.read_text().split())) if file.exists() else []

    with Slurm(monkeypatch) as slurm:
        slurm.start(cpus=12, settings=PREEMPTION)
        sweeps.prefix = slurm.head.prefix(project.folder)
        monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        for name, value in {"HOLD": sweeps.hold, "STEPS": steps, "BASH_ENV": tmp_path / "site.sh"}.items():
            monkeypatch.setenv(name, str(value))

        def submit(job, *command):
            return slurm.head.run("env", "-C", project.folder, f"JOB={job}", *command).split()[-1]

        def launch(name, trials, *options):
            earlier = slurm.jobs()
            grid = ["--grid", f"job={','.join(trials)}", "--backend", "slurm", "--option", "time=30", *options]
            sweeps.rla("sweep", "--name", name, "--detach", *grid, "--", "sh", "trial.sh")
            return dict(zip(trials, sorted(slurm.jobs().keys() - earlier.keys()), strict=True))

        def set_partitions(state):
            for name in ("main", "low"):
                slurm.head.run("scontrol", "update", f"PartitionName={name}", f"State={state}")

        jobs = launch("s", TRIALS) | launch("low", ["preempted_bash"], "--option", "partition=low")
        jobs["limit_plain"] = submit("limit_plain", "sbatch", "plain.sh")
        jobs["limit_ranks"] = submit("limit_ranks", "sbatch", "ranks.sh")
        jobs["preempted_step"] = submit("preempted_step", "sbatch", "--partition=low", "step.sh")
        jobs["preempted_submitit"] = submit("preempted_submitit", "SBATCH_PARTITION=low", "python", "submit.py")
        jobs |= {job: submit(job, "python", "submit.py") for job in ("limit_submitit", "warned_submitit")}
        try:
            for job in jobs:
                wait_until(lambda job=job: len(steps_of(job)) > 1, 200)

            # Every core is taken, so this job preempts those in the low partition.
            slurm.head.run("sbatch", "--ntasks=3", f"--output={tmp_path / 'urgent'}", "--wrap=true")
            wait_until((tmp_path / "urgent").exists, 200)
            set_partitions("DOWN")  # nothing starts again yet
            for job, number in jobs.items():
                if job.startswith("limit"):
                    # Slurm looks at time limits twice a minute, and then sends the warning that is due.
                    slurm.head.run("scontrol", "update", f"JobId={number}", "EndTime=now+2minutes")
                elif job.startswith("requeue"):
                    slurm.head.run("scontrol", "requeue", number)
            slurm.head.run("scancel", "--signal=TERM", jobs["warned_submitit"])
            (log,) = project.folder.glob(f"submitit-logs/{jobs['warned_submitit']}_*.err")
            wait_until(lambda: "waiting for the SIGUSR2" in log.read_text(), 200)
            slurm.head.run("scancel", "--signal=USR2", jobs["warned_submitit"])

            requeued = [number for job, number in jobs.items() if job != "limit_plain"]
            slurm.wait_for_jobs(dict.fromkeys(requeued, "PENDING"))
            assert [run.status for run in rla.runs(project.root)] == ["interrupted"] * len(jobs)
            sweeps.hold.unlink()
            for number in requeued:
                slurm.head.run("scontrol", "update", f"JobId={number}", "TimeLimit=30", "StartTime=now")
            set_partitions("UP")
            submit("limit_plain", "sbatch", "plain.sh")
            slurm.wait_for_jobs({})
        finally:
            for pattern in ("*.out", "submitit-logs/*.err", "runs/sweeps/*/trials/*/[0-9]/output.log"):
                for log in project.folder.glob(pattern):
                    print(f"{log}:\n{log.read_text()[:3000]}")  # shown if the test fails

    project.run("--job", "undisturbed")
    runs = {run.params["job"]: run for run in rla.runs(project.root)}
    assert len(rla.runs(project.root)) == len(jobs) + 1
    for job in jobs:
        # No step was done twice, so the checkpoint was made at the stop.
        assert (job, runs[job].status, steps_of(job)) == (job, "finished", list(range(STEPS)))
        assert history(runs[job]).equals(history(runs["undisturbed"]))
    assert list(project.folder.glob("stop-*")) == []
