"""What a process asks Slurm about the job that it runs in."""

from __future__ import annotations

import os
import re
import subprocess

_PREEMPTED = re.compile(rb"\bPreemptTime=\d")
_ENDING_WITHOUT_REASON = re.compile(rb"\bJobState=(COMPLETING|CANCELLED) Reason=None\b")


def own_job() -> str | None:
    # The last task of an array has the array's own number as its plain id.
    array = os.environ.get("SLURM_ARRAY_JOB_ID")
    if array:
        return f"{array}_{os.environ.get('SLURM_ARRAY_TASK_ID')}"
    return os.environ.get("SLURM_JOB_ID")


def is_preempted() -> bool:
    """Whether the job is in its GraceTime. If it exits then, Slurm does not requeue it."""
    return _PREEMPTED.search(_description()) is not None


def is_cancelled() -> bool:
    """Whether somebody has ended the job. Its time limit would be given as the reason."""
    description = _description()
    return _ENDING_WITHOUT_REASON.search(description) is not None and not _PREEMPTED.search(description)


def _description() -> bytes:
    job = own_job()
    if job is None:
        return b""
    environment = os.environ | {"SLURM_TIME_FORMAT": "standard"}  # a user's own may begin with a word
    try:
        return subprocess.run(["scontrol", "show", "job", job], capture_output=True, env=environment).stdout
    except OSError:  # as in a container
        return b""
