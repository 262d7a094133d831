"""What a process asks Slurm about the job that it runs in."""

from __future__ import annotations

import os
import re
import subprocess


def own_job() -> str | None:
    # The last task of an array has the array's own number as its plain id.
    array = os.environ.get("SLURM_ARRAY_JOB_ID")
    if array:
        return f"{array}_{os.environ.get('SLURM_ARRAY_TASK_ID')}"
    return os.environ.get("SLURM_JOB_ID")


def is_preempted() -> bool:
    """Whether the job is in its GraceTime. If it exits then, Slurm does not requeue it."""
    job = own_job()
    if job is None:
        return False
    try:
        description = subprocess.run(["scontrol", "show", "job", job], capture_output=True).stdout
    except OSError:  # as in a container
        return False
    return re.search(rb"\bPreemptTime=\d", description) is not None
