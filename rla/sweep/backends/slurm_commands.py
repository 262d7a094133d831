"""What the launcher asks of Slurm's own commands: the queue, and how much a site takes."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from typing import Any

from rla.errors import UsageError

#: Slurm's MaxArraySize is 1,001 unless it was changed.
ARRAY_SIZE = 1000

# The limits of a user, an account or a QOS are named like QOSMaxSubmitJobPerUserLimit. The others are MaxJobCount's.
_FULL = re.compile(r"\w*SubmitJob\w*|Resource temporarily unavailable|Unable to create job record")
_SILENT = re.compile("Socket timed out|Unable to contact slurm controller")
_PER_USER = ("AssocMaxSubmitJobLimit", "QOSMaxSubmitJobPerUserLimit")

# What Slurm tells a job about itself. A job that is submitted from there would inherit whatever it is not told anew.
_OF_THIS_JOB = re.compile(
    r"SLURM_(ARRAY_|CPU|DISTRIBUTION|GPU|GTIDS|HET_|JOB|LAUNCH_|LOCALID|MEM_|NNODES|NODE|NPROCS|NTASKS|PROCID|PTY_"
    r"|RESTART_COUNT|SRUN_|STEP|TASK|THREADS_|TRES_)"
)
#: The variables that overrule an option in a batch script, less SBATCH_, where they are not just its name in capitals.
_MEMORY = ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU")
_VARIABLES = {"time": ("TIMELIMIT",), "mem": _MEMORY, "mem_per_cpu": _MEMORY, "mem_per_gpu": _MEMORY}
_OWN_VARIABLES = ("ARRAY_INX", "JOB_NAME", "OUTPUT", "ERROR", "NO_REQUEUE", "WAIT")


def call(*command: str) -> subprocess.CompletedProcess[str]:
    # A user's defaults for these would hide jobs, show those that are over, or ask before each cancel.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", env=environment)
    except OSError as error:
        raise UsageError(f"Cannot run {command[0]} ({error.strerror}). Do this on the cluster's login node.") from None


@contextlib.contextmanager
def environment_for_sbatch(options: Mapping[str, Any]) -> Iterator[None]:
    """Hides what would overrule the options, or pass for the new job's own. submitit takes no environment."""
    endings = [ending for key in options for ending in _VARIABLES.get(key, (key.upper(),))]
    names = {f"SBATCH_{ending}" for ending in (*endings, *_OWN_VARIABLES)}
    if "SLURM_JOB_ID" in os.environ:
        names.update(filter(_OF_THIS_JOB.match, os.environ))
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def read_queue(job_name: str) -> dict[str, str]:
    """By id, the state of each job that is not over. Unlike submitit's sacct, this needs no accounting database."""
    result = call("squeue", "--all", "--array", "--noheader", "--format=%i %T", f"--name={job_name}")
    if result.returncode:
        raise UsageError(f"Slurm does not answer ({result.stderr.strip()}).")
    return dict(line.split() for line in result.stdout.splitlines() if len(line.split()) == 2)


def largest_array() -> int:
    """1 where arrays are switched off, since a single job is submitted as a plain one."""
    config = call("scontrol", "show", "config").stdout
    limits = re.findall(r"(?:^MaxArraySize\s*=\s*|\bmax_array_tasks=)(\d+)", config, re.MULTILINE)
    return max(min([ARRAY_SIZE, *map(int, limits)]), 1)


def passing_refusal(message: str) -> str | None:
    """The cause, if sbatch's message says that the same jobs may be taken later."""
    if found := _FULL.search(message):
        return found[0] if "SubmitJob" in found[0] else "MaxJobCount"
    if found := _SILENT.search(message):
        return found[0]
    return None


def room_for(count: int, options: Mapping[str, Any]) -> tuple[int, str | None]:
    """How many of `count` jobs the site takes now, and why no more.

    It is asked first because sbatch itself keeps trying a full queue for two minutes.
    """
    cause = _refusal_of(count, options)
    if cause is None:
        return count, None
    taken, refused = 0, count
    size = 1  # a queue that was full at the last look mostly still is
    while refused - taken > 1:
        if _refusal_of(size, options):
            refused = size
        else:
            taken = size
        size = (taken + refused) // 2
    return taken, cause


def is_barred(cause: str, options: Mapping[str, Any]) -> bool:
    """Whether the user's limit is 0, as sites set it for an account that is not to be used. No place will come free."""

    def has_no_jobs() -> bool:
        result = call("squeue", "--all", "--noheader", "--format=%i", f"--user={os.getuid()}")
        return not (result.returncode or result.stdout)

    # Before and after, since jobs come and go meanwhile.
    return cause in _PER_USER and has_no_jobs() and _refusal_of(1, options) == cause and has_no_jobs()


def _refusal_of(count: int, options: Mapping[str, Any]) -> str | None:
    words = [f"--array=0-{count - 1}"] if count > 1 else []
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        words.append(flag if value is True else f"{flag}={value}")
    with environment_for_sbatch(options):
        result = call("sbatch", "--test-only", *words, "--wrap=true")
    return passing_refusal(result.stderr) if result.returncode else None
