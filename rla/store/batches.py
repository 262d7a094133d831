"""How the runs of `rla.start_many` and their batch find each other.

A batch is stored like a run, in the folder `rla-batch` of its task, and no listing shows it. It has all that its
members share: the source, the checkpoints, the heartbeat and the text log. Either may have been moved to another task.
"""

from __future__ import annotations

import functools
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rla.errors import DamagedError, RunNotFoundError
from rla.store import finder, reader
from rla.store.manifest import FORMAT_VERSION, MANIFEST_FILE, check_version, write_json
from rla.store.paths import BATCH_FOLDER, LOG, TIME_PATTERN, RunPaths, task_folder
from rla.text.notices import first_of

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


def user_task(paths: RunPaths) -> str:
    """The folder of the task that commands and messages name, for a run or a batch."""
    return members_task(paths) if is_batch(paths) else paths.task_folder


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
    return members_in(batch, listed)


def members_in(batch: RunPaths, listed: Mapping[str, Any]) -> list[RunPaths]:
    """`listed` is what its `members.json` holds."""
    file = batch.log / MEMBERS_FILE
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
        here = {place_of(run): run for run in Census(batch.root).members(batch)} | here
    return [here.get(place_of(member)) for member in members]


class Census:
    """Which runs of a root rely on which batch. Lists the root once, however many batches it is asked about."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def members(self, batch: RunPaths) -> list[RunPaths]:
        """Under whatever task, but not those that have another copy of the batch."""
        places = listed_places(batch)
        if not places:
            return [run for runs in self._runs.values() for run in runs if find_batch(run, batch_entry(run)) == batch]
        return [run for place in places for run in self._runs.get(place, ()) if _relies_on(run, batch)]

    @functools.cached_property
    def _runs(self) -> dict[str, list[RunPaths]]:
        by_place: dict[str, list[RunPaths]] = {}
        for run in finder.list_runs(self._root):
            by_place.setdefault(place_of(run), []).append(run)
        return by_place


def listed_places(batch: RunPaths) -> list[str]:
    """Of its members. Empty if the list is missing or damaged."""
    try:
        return list(map(place_of, read_members(batch)))
    except DamagedError:
        return []


def _relies_on(run: RunPaths, batch: RunPaths) -> bool:
    return run.task_folder == members_task(batch) or find_batch(run, batch_entry(run)) in (batch, None)


def batch_entry(run: RunPaths) -> dict[str, Any]:
    """As much of its manifest as `find_batch` needs. Empty for a run of its own, and without a sound manifest."""
    try:
        entry = reader.read_json(run.log / MANIFEST_FILE).get("batch")
    except (FileNotFoundError, DamagedError):
        return {}
    return {"batch": entry} if entry else {}


def shared_paths(run: RunPaths, manifest: Mapping[str, Any] | None = None) -> RunPaths:
    """Where a run's source, checkpoints and text log are: in its batch, or else in its own directories."""
    manifest = batch_entry(run) if manifest is None else manifest
    likely = batch_places(run, manifest)
    if not likely:
        return run
    if batch := find_batch(run, manifest):
        return batch
    pull = shlex.join(["rla", "pull", "--root", str(run.root), "--task", run.task_folder, "--date", run.record_date])
    raise RunNotFoundError(
        f"{run.record_date} shares its source, checkpoints and log with the batch {likely[0].record_date}, which is "
        f"not in {run.root}. Fetch it with `{pull}`, or copy the folders {likely[-1].task_folder} from its origin."
    )


def describe_stale(root: Path, record_dates: list[str]) -> str:
    """For runs of an earlier attempt than their batch."""
    return (
        f"the batch went on without {first_of(record_dates, 3)}, so the checkpoints are ahead of the rows. "
        f"The batch has kept those rows, and hands them over with: rla resume --root {root} {record_dates[0]}"
    )
