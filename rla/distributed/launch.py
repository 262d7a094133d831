"""Tells from the environment whether this process is one rank of several, and of which job."""

from __future__ import annotations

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
# Slurm numbers the batch script, and salloc's shell, as steps above this.
_LAST_SLURM_STEP = 0xFFFFFFF0


class Launch(NamedTuple):
    rank: int
    size: int
    local_rank: int
    #: Equal for the ranks of one job, and different for two jobs that run at once.
    job: str
    #: No earlier job had this name either, so whatever is filed under it is this job's.
    is_unique: bool
    #: "torchrun", "srun", "other" for one that names a port, or "" for a mere RANK and WORLD_SIZE.
    launcher: str


def read_mode(given: str | None) -> str:
    mode = (os.environ.get("RLA_RANKS") or AUTO) if given is None else given
    if not isinstance(mode, str) or mode.strip().lower() not in MODES:
        name = "RLA_RANKS" if given is None else "ranks"
        raise ConfigError(f"{name} must be 'auto', 'together' or 'separate', not {mode!r:.80}.")
    return mode.strip().lower()


def this_launch(mode: str) -> Launch | None:
    if mode == SEPARATE:
        return None
    slurm, torch = _from_slurm(), _from_torch()
    # A script may fill in torch's variables from Slurm's. torchrun under srun has numbers of its own.
    is_slurms = slurm and not (torch and torch[:2] != slurm[:2]) and "TORCHELASTIC_RUN_ID" not in os.environ
    launch = slurm if is_slurms else torch
    if launch is None or not 0 <= launch.rank < launch.size or launch.size < 2:
        return None
    role, _, pid = os.environ.get(_CLAIM, "").rpartition(" ")
    own_role = f"{launch.job} {launch.rank}"
    if role == own_role and pid != str(os.getpid()):
        return None
    if mode == AUTO and _is_inherited(_SLURM if is_slurms else _TORCH):
        return None
    os.environ[_CLAIM] = f"{own_role} {os.getpid()}"
    return launch


def process_group() -> tuple[int, int] | None:
    """This process's rank in torch's default group, and the group's size."""
    distributed = loaded("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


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
    is_loopback = os.environ.get("MASTER_ADDR", "").startswith(("localhost", "127.", "::1"))
    place = f"{size} {attempt} {liveness.host_name() if is_local or is_loopback else ''}"
    job = _name("TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID", extra=place)
    launcher = "torchrun" if "TORCHELASTIC_RUN_ID" in os.environ else "other" if "MASTER_PORT" in os.environ else ""
    return Launch(rank, size, _number("LOCAL_RANK") or 0, job, attempt.name.startswith("attempt_"), launcher)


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
