"""What the launcher asks of Slurm's own commands: the queue, and how much a site takes."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping
from typing import Any

from rla.errors import UsageError

#: Slurm's MaxArraySize is 1,001 unless it was changed.
ARRAY_SIZE = 1000

# The limits of a user, an account or a QOS are named like QOSMaxSubmitJobPerUserLimit. The others are MaxJobCount's.
_FULL = re.compile(r"\w*SubmitJob\w*|Resource temporarily unavailable|Unable to create job record")
_SILENT = re.compile("Socket timed out|Unable to contact slurm controller")


def call(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    except OSError as error:
        raise UsageError(f"Cannot run {command[0]} ({error.strerror}). Do this on the cluster's login node.") from None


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


def _refusal_of(count: int, options: Mapping[str, Any]) -> str | None:
    words = [f"--array=0-{count - 1}"] if count > 1 else []
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        words.append(flag if value is True else f"{flag}={value}")
    result = call("sbatch", "--test-only", *words, "--wrap=true")
    return passing_refusal(result.stderr) if result.returncode else None
