"""Starts a script's ranks with the variables that torchrun and srun document."""

import itertools
import socket
import textwrap

from tests.ranks.nursery import Forked

_job_ids = itertools.count(100)

#: Ranks in lockstep, as under a collective. `at(step)` is the test's hook.
TRAINING = """
import random, socket

RANK = int(os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or 0)
LINK = socket.socket(fileno=int(os.environ["LINK"])) if "LINK" in os.environ else None

def all_reduce(value):
    if LINK is None:
        return value
    LINK.sendall(value.hex().ljust(32).encode())
    return value + float.fromhex(LINK.recv(32, socket.MSG_WAITALL).decode())

def train(root="runs", total=30, at=lambda step, run: None, steps={"checkpoint_every": 10}, **options):
    random.seed(RANK)
    model, env, rng = {"weight": 0.0}, {"state": 0.0}, random.Random(RANK + 10)
    options = {"config": {"LOG_USED": ["csv", "json"]}, "resume": "auto", "params": {"lr": 1}} | options
    with rla.start("task", root=root, **options) as run:
        run.track(model=model, rng=rng)
        run.track_per_rank(env=env)
        run.log_mean({"setup": RANK})
        for step in run.steps(total, **steps):
            at(step, run)
            env["state"] += random.random() + rng.random()
            model["weight"] += all_reduce(env["state"])
            run.log_mean({"state": env["state"]})
            run.log({"weight": model["weight"]})
"""


def training(project, code):
    return project.script(TRAINING + textwrap.dedent(code))


def torchrun_variables(rank, size, job):
    """Those of the static rendezvous, under which one job after another has the same name."""
    names = {"TORCHELASTIC_RUN_ID": "none", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}
    return names | {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}


def mere_variables(rank, size, job):
    return {"RANK": rank, "WORLD_SIZE": size}


def srun_variables(rank, size, job):
    step = {"SLURM_JOB_ID": job, "SLURM_STEP_ID": 0, "SLURM_NTASKS": size, "SLURM_STEP_NUM_TASKS": size}
    return step | {"SLURM_PROCID": rank, "SLURM_LOCALID": 0}


class Job:
    """`wait` is long by default, so that a test passes by the ranks finding each other and not by a limit."""

    def __init__(self, project, *arguments, size=2, launcher=srun_variables, linked=False, wait=60, only=None):
        self._project, self._arguments, self._size, self._launcher = project, arguments, size, launcher
        self._id, self._wait = next(_job_ids), wait
        self._links = socket.socketpair() if linked else None
        self.ranks = {}
        for rank in range(size) if only is None else only:
            self.launch(rank)

    def launch(self, rank):
        env = self._launcher(rank, self._size, self._id)
        env |= {"RLA_RANKS_WAIT": self._wait, "TMPDIR": self._project.folder.parent}
        link = [self._links[rank].fileno()] if self._links else []
        env = {name: str(value) for name, value in env.items()}
        self.ranks[rank] = Forked(self._project.folder, self._arguments, env, link)
        self._project.processes.append(self.ranks[rank])
        if self._links:
            self._links[rank].close()

    def end(self, *statuses):
        """Each rank's output."""
        outputs = [process.output() for process in self.ranks.values()]
        expected = list(statuses) or [0] * len(outputs)
        assert [process.returncode for process in self.ranks.values()] == expected, "\n----\n".join(outputs)
        return outputs


def outcome(run, ranks=2):
    """Everything that a resume must reproduce."""
    curves = {key: run.metrics(key).to_csv() for key in ("setup", "state", "weight")}
    return run.status, curves, run.load_checkpoint(), [run.load_checkpoint(rank=rank) for rank in range(ranks)]
