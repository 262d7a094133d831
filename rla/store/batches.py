"""How the runs of `rla.start_many` and their batch find each other.

A batch is stored like a run, in the folder `rla-batch` of its task, and no listing shows it. It has all that its
members share: the source, the checkpoints, the heartbeat and the text log. Either may have been moved to another task.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rla.errors import DamagedError
from rla.store import finder, reader
from rla.store.manifest import FORMAT_VERSION, check_version, write_json
from rla.store.paths import BATCH_FOLDER, LOG, TIME_PATTERN, RunPaths, task_folder

MEMBERS_FILE = "members.json"
#: Among a batch's parameters: a list of `{key: values}`, in the order of the product.
OVER = "$over"

_PLACE = re.compile(rf"([0-9]{{4}}/[0-9]{{2}}/[0-9]{{2}})/({TIME_PATTERN.pattern}[^/\\]*)")


def batch_task(task: str) -> str:
    return f"{task_folder(task)}/{BATCH_FOLDER}"


def is_batch(paths: RunPaths) -> bool:
    return paths.task_folder.endswith(f"/{BATCH_FOLDER}")


def members_task(batch: RunPaths) -> str:
    return batch.task_folder.removesuffix(f"/{BATCH_FOLDER}")


def place_of(paths: RunPaths) -> str:
    """Within a task's folder. It stays the same when the run is moved."""
    return f"{paths.day}/{paths.name}"


def batch_places(member: RunPaths, manifest: Mapping[str, Any]) -> list[RunPaths]:
    """Where its batch is likely to be: under the member's task, or the one it last trained in. Reads nothing."""
    entry = manifest.get("batch")
    place = _PLACE.fullmatch(str(entry.get("place"))) if isinstance(entry, dict) else None
    if not (entry and place):
        return []
    tasks = [member.task_folder]
    if isinstance(task := entry.get("task"), str) and not {"", ".", ".."} & set(re.split(r"[/\\]", task)):
        tasks.append(task)
    return [RunPaths(member.root, batch_task(task), *place.groups()) for task in dict.fromkeys(tasks)]


def find_batch(member: RunPaths, manifest: Mapping[str, Any]) -> RunPaths | None:
    """None for a run of its own, and if the batch is not in this root."""
    likely = batch_places(member, manifest)
    if not likely:
        return None
    if found := next((batch for batch in likely if reader.is_folder(batch.log)), None):
        return found
    return next((batch for batch in list_batches(member.root) if place_of(batch) == place_of(likely[0])), None)


def likely_batch_logs(log_dir: Path, manifest: Mapping[str, Any]) -> Iterator[Path]:
    """Like `batch_places`, from the member's log directory alone."""
    for folder in log_dir.parents[4:]:
        if folder.name == LOG:
            task = log_dir.parents[3].relative_to(folder).as_posix()
            yield from (batch.log for batch in batch_places(RunPaths(folder.parent, task, "", ""), manifest))


def list_batches(root: Path) -> list[RunPaths]:
    tasks = finder.list_tasks(root / LOG, with_batches=True)
    return [batch for task in tasks if task.endswith(f"/{BATCH_FOLDER}") for batch in finder.list_runs(root, task)]


def write_members(batch: RunPaths, members: list[RunPaths]) -> None:
    listed = {"format_version": FORMAT_VERSION, "members": list(map(place_of, members))}
    write_json(batch.log / MEMBERS_FILE, listed, durable=True)


def read_members(batch: RunPaths) -> list[RunPaths]:
    """In order, as if they were all under the batch's task. Empty until their record dates are claimed."""
    file = batch.log / MEMBERS_FILE
    try:
        listed = reader.read_json(file)
    except FileNotFoundError:
        return []
    check_version(listed.get("format_version"), file)
    names = listed.get("members")
    places = [_PLACE.fullmatch(str(name)) for name in names] if isinstance(names, list) else []
    if not places or not all(places):
        raise DamagedError(f"{file} does not list runs. Restore the file from a copy.")
    return [RunPaths(batch.root, members_task(batch), *place.groups()) for place in filter(None, places)]


def find_members(batch: RunPaths) -> list[RunPaths | None]:
    """Where each is now. None for one that is not in this root."""
    members = read_members(batch)
    here = {place_of(member): member for member in members if reader.is_folder(member.log)}
    if len(here) < len(members):
        here = {place_of(run): run for run in finder.list_runs(batch.root)} | here
    return [here.get(place_of(member)) for member in members]
