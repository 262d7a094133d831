"""Tells from the environment whether this process is one rank of several, and of which job."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

from rla.errors import ConfigError
from rla.runtime.extras import loaded
from rla.store import liveness

AUTO, TOGETHER, SEPARATE = MODES = ("auto", "together", "separate")

#: Set by the process that has acted as the rank, so that its children know they are not.
_CLAIM = "RLA_RANK_TAKEN"
_SLURM = ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT", "SLURM_PROCID")
_TORCH = ("RANK", "WORLD_SIZE", "MASTER_PORT", "TORCHELASTIC_RUN_ID")
# Rank, size and local rank: of Open MPI, of MVAPICH, and of MPICH and Intel MPI.
_MPI = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
)
#: Whoever inherits these takes itself for a rank of mpirun's.
MPI_VARIABLES = tuple(name for names in _MPI for name in names)
# Slurm numbers the batch script, and salloc's shell, as steps above this.
_LAST_SLURM_STEP = 0xFFFFFFF0


class Launch(NamedTuple):
    rank: int
    size: int
    local_rank: int
    #: Equal for the ranks of one job. Two jobs that run at once differ in this, or in where `master` leads.
    job: str
    #: No earlier job had this name either, so whatever is filed under it is this job's.
    is_unique: bool
    #: "torchrun", "srun", "mpirun", "other" for one that names a port, or "" for a mere RANK and WORLD_SIZE.
    launcher: str
    #: Rank 0's machine, as this rank was told it. Empty where `job` says all.
    master: str = ""


def read_mode(given: str | None) -> str:
    mode = (os.environ.get("RLA_RANKS") or AUTO) if given is None else given
    if not isinstance(mode, str) or mode.strip().lower() not in MODES:
        name = "RLA_RANKS" if given is None else "ranks"
        raise ConfigError(f"{name} must be 'auto', 'together' or 'separate', not {mode!r:.80}.")
    return mode.strip().lower()


def this_launch(mode: str) -> Launch | None:
    if mode == SEPARATE:
        return None
    launch, variables = _innermost_launch(mode)
    if launch is None or not 0 <= launch.rank < launch.size or launch.size < 2:
        return None
    role, _, pid = os.environ.get(_CLAIM, "").rpartition(" ")
    own_role = f"{launch.job} {launch.rank}"
    if role == own_role and pid != str(os.getpid()):
        return None
    if mode == AUTO and _is_inherited(variables):
        return None
    os.environ[_CLAIM] = f"{own_role} {os.getpid()}"
    return launch


def process_group() -> tuple[int, int] | None:
    """This process's rank in torch's default group, and the group's size."""
    distributed = loaded("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _innermost_launch(mode: str) -> tuple[Launch | None, tuple[str, ...]]:
    """With the variables that make it one."""
    outer: tuple[Launch | None, tuple[str, ...]] = _from_slurm(), _SLURM
    # In a Slurm job, mpirun starts one task per node, whose number all ranks on that node inherit.
    if mode == TOGETHER or "SLURM_JOB_ID" in os.environ:
        outer = _from_mpi() or outer
    launch, torch = outer[0], _from_torch()
    # A script may fill in torch's variables from its launcher's. torchrun under srun has numbers of its own.
    if launch is None or "TORCHELASTIC_RUN_ID" in os.environ or (torch and torch[:2] != launch[:2]):
        return torch, _TORCH
    return outer


def _from_mpi() -> tuple[Launch, tuple[str, ...]] | None:
    for variables in _MPI:
        rank, size, local_rank = map(_number, variables)
        # `srun --mpi=pmi2` sets these too, and only repeats Slurm's numbers.
        is_slurms = variables[0] == "PMI_RANK" and "PMI_JOBID" in os.environ and local_rank is None
        if rank is None or size is None or size < 2 or is_slurms:
            continue
        # Not by the step if it can be helped: the ranks on mpirun's own node may be in none.
        own_name, step = _name_of_mpirun(variables[0]), _from_slurm()
        job = _name("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", extra=f"{size} {own_name or (step and step.job)}")
        is_unique = bool(own_name or step) and "SLURM_JOB_ID" in os.environ
        return Launch(rank, size, local_rank or 0, job, is_unique, "mpirun"), variables
    return None


def _name_of_mpirun(rank_variable: str) -> str:
    """What tells one call of mpirun from another, or "" if it gives no sign."""
    if rank_variable.startswith("OMPI"):
        return "".join(os.environ.get(name, "") for name in ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"))
    import psutil

    # MPICH says it only to its proxy on each node.
    with contextlib.suppress(psutil.Error, OSError):
        for parent in psutil.Process().parents():
            for word, following in itertools.pairwise(parent.cmdline()):
                if word == "--control-port":
                    return following
    return ""


def _from_slurm() -> Launch | None:
    # Not SLURM_NTASKS alone: sbatch sets that for the batch script, which is one process.
    step, rank = _number("SLURM_STEP_ID"), _number("SLURM_PROCID")
    size = _number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS")
    if step is None or rank is None or size is None or not 0 <= step < _LAST_SLURM_STEP:
        return None
    job = _name("SLURM_CLUSTER_NAME", *_SLURM[:3], "SLURM_SRUN_COMM_PORT")
    return Launch(rank, size, _number("SLURM_LOCALID") or 0, job, True, "srun")


def _from_torch() -> Launch | None:
    rank, size = _number("RANK"), _number("WORLD_SIZE")
    if rank is None or size is None:
        if "MASTER_PORT" not in os.environ or not (group := process_group()):
            return None
        rank, size = group
    is_local = _number("LOCAL_WORLD_SIZE") == size
    # One agent gives the workers of each of its restarts a new folder. The restart count can differ between agents.
    attempt = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parent.parent if is_local else Path()
    # The address is no part of the name: node 0 may call itself localhost, where the others have its address.
    master = os.environ.get("MASTER_ADDR", "")
    place = f"{size} {attempt} {liveness.host_name() if is_local else ''}"
    job = _name("TORCHELASTIC_RUN_ID", "MASTER_PORT", "SLURM_JOB_ID", extra=place)
    launcher = "torchrun" if "TORCHELASTIC_RUN_ID" in os.environ else "other" if "MASTER_PORT" in os.environ else ""
    return Launch(rank, size, _number("LOCAL_RANK") or 0, job, attempt.name.startswith("attempt_"), launcher, master)


def _is_inherited(variables: tuple[str, ...]) -> bool:
    """True below a program that was given the same variables: that program is the rank. A shell is only a wrapper."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.current_process().daemon and "RANK" not in os.environ:
        return True
    import psutil

    own = [os.environ.get(name) for name in variables]
    try:
        parent = psutil.Process().parent() if own[0] is not None else None
        while parent and list(map(parent.environ().get, variables)) == own:
            is_program = Path(parent.exe()).name.lower().startswith(("python", "pypy", "raylet"))
            if is_program and not any(Path(word).stem in ("conda", "mamba") for word in parent.cmdline()[:2]):
                return True
            parent = parent.parent()
    except (psutil.Error, OSError):
        pass  # another user's, such as the launcher's daemon
    return False


def _number(variable: str) -> int | None:
    try:
        return int(os.environ[variable])
    except (KeyError, ValueError):
        return None


def _name(*variables: str, extra: str = "") -> str:
    data = repr([*map(os.environ.get, variables), extra]).encode()
    return f"{zlib.crc32(data):08x}{zlib.crc32(data[::-1]):08x}"
