"""Counts the cores that this process may use, which under `taskset` or in a container are not the machine's."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def usable_cores() -> int:
    """At least 1. A quota of one and a half cores counts as two."""
    import psutil

    process = psutil.Process()
    # macOS has no affinity.
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else None
    cores = len(allowed) if allowed else os.cpu_count() or 1
    quotas = [quota for folder in _control_groups() if (quota := _quota(folder))]
    return min([cores, *map(math.ceil, quotas)])


def _control_groups() -> Iterator[Path]:
    """The folders of this process's CPU cgroup and of those above it, whose quotas hold too."""
    groups = {}
    for line in _read(_PROCESS / "cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers:
            groups["cgroup2"] = PurePosixPath(group)
        elif "cpu" in controllers.split(","):
            groups["cgroup"] = PurePosixPath(group)
    for line in _read(_PROCESS / "mountinfo").splitlines():
        mount = re.match(r"\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) ", line)
        if mount is None or mount[3] not in groups:
            continue
        top, folder, own = _unescaped(mount[1]), Path(_unescaped(mount[2])), groups[mount[3]]
        # A container is often shown only its own part of the tree.
        if own.is_relative_to(top):
            below = own.relative_to(top)
            yield from (folder / place for place in (below, *below.parents))


def _quota(folder: Path) -> float | None:
    """In cores. Version 2 writes "max" for no limit, and version 1 writes -1."""
    text = _read(folder / "cpu.max") or f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
    match = re.fullmatch(r"([0-9]+)\s+([1-9][0-9]*)\s*", text)
    return int(match[1]) / int(match[2]) if match else None


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
