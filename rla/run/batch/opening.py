"""Gives each member of an open batch its directories and its manifest: new ones, a fork's, or those it had."""

from __future__ import annotations

import os
import shutil
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from rla.errors import DamagedError, StorageError
from rla.metrics.history import RECORD_FILE
from rla.metrics.media.files import copy_history
from rla.metrics.text_log import LOG_FILE
from rla.run.batch.member import Member
from rla.run.batch.product import Axes, own_params
from rla.run.batch.stand_in import stand_in_folder
from rla.run.description import FrozenParams, copy_containers
from rla.run.lifecycle import OpenRun
from rla.run.opening.attempt import set_after_start
from rla.run.opening.forking import Parent, copy_record
from rla.run.request import Opening, RunRequest
from rla.store import atomic, batches, finder, liveness, params, reader
from rla.store.lease import MemberLease, RunLease, claim_record_dates, hidden_log, release_record_dates
from rla.store.manifest import FINISHED, MANIFEST_FILE, Manifest, read_manifest, without
from rla.store.paths import RunPaths, format_record_date, parse_record_date, run_name, task_folder
from rla.text.notices import first_of

_OF_THE_BATCH_ALONE = ("identity", "packages", "params_at_start", "log_bytes_before_resumes")


class MemberOpener:
    """`request` is what the script asked for, and `parent` the batch that a fork branches from."""

    def __init__(self, run: OpenRun, request: RunRequest, axes: Axes, parent: RunPaths | None) -> None:
        self._run = run
        self._request = request
        self._axes = axes
        self._parents = batches.find_members(parent) if parent else None
        #: With what a fork, or a resume by record date, has inherited.
        self.shared = _without_over(run.description.values)
        frozen = FrozenParams(*map(_without_over, run.description.params))
        self._own = list(own_params(self.shared, axes))
        self._frozen = [frozen.with_values(own) for own in self._own]

    def open_all(self) -> list[Member]:
        run = self._run
        listed = batches.read_members(run.paths)
        if run.opening.is_finished:
            found = batches.find_members(run.paths)
            return [self._open_stand_in(index, found[index] or paths) for index, paths in enumerate(listed)]
        listed = listed or self._find_unlisted() or self._claim()
        # Their log directories are still hidden, so readers never meet a run without its manifest.
        is_new = [reader.is_folder(hidden_log(paths)) and not reader.exists(paths.log) for paths in listed]
        created = {index: self._create(index, paths) for index, paths in enumerate(listed) if is_new[index]}
        found = batches.find_members(run.paths)
        members = []
        for index, paths in enumerate(found):
            if index in created:
                members.append(created[index])
            elif paths:
                members.append(self._continue(index, paths))
            else:
                members.append(self._open_stand_in(index, listed[index]))
        self._report_absent([index for index, paths in enumerate(found) if paths is None], listed)
        return members

    def _find_unlisted(self) -> list[RunPaths]:
        """If the list is gone, each run's manifest still tells its place."""
        batch = self._run.paths
        found = batches.Census(batch.root).members(batch) if self._run.lease.number > 1 else []
        by_index = {batches.batch_entry(paths)["batch"]["index"]: paths for paths in found}
        if not by_index:
            return []
        if by_index.keys() != set(range(len(self._own))):
            raise DamagedError(
                f"{batch.log / batches.MEMBERS_FILE} is missing, and so are some of the runs that it lists. "
                "Restore the file from a copy, or bring those runs back."
            )
        batches.write_members(batch, [by_index[index] for index in sorted(by_index)])
        return batches.read_members(batch)

    def _claim(self) -> list[RunPaths]:
        """The list is written before any member appears, so that a resume finds them all."""
        root, task = self._run.paths.root, batches.members_task(self._run.paths)
        labels = [self._labels(index) for index in range(len(self._own))]
        host = liveness.host_name()
        # Their dates follow the batch's, so that a resume knows which ones a killed start had claimed.
        first = (parse_record_date(self._run.paths.record_date) or datetime.now()) + timedelta(microseconds=1)
        if self._run.lease.number > 1:
            release_record_dates(root, task, first, len(labels))
        members = []
        for moment, own in zip(claim_record_dates(root, task, first, len(labels)), labels, strict=True):
            day = format_record_date(moment).rpartition("/")[0]
            members.append(RunPaths(root, task, day, run_name(moment, host, own)))
        batches.write_members(self._run.paths, members)
        return members

    def _labels(self, index: int) -> list[tuple[str, Any]]:
        return params.select(params.from_json(self._frozen[index].as_json), self._request.name_by)

    def _create(self, index: int, paths: RunPaths) -> Member:
        hidden = hidden_log(paths)
        for name in reader.names(hidden):  # what a killed start had put there
            remove = shutil.rmtree if reader.is_folder(hidden / name) else os.unlink
            remove(hidden / name)
        manifest = self._manifest(index, paths) | self._copy_parent(index, paths, hidden)
        shared_log = Path(os.path.relpath(self._run.paths.log / LOG_FILE, paths.log)).as_posix()
        (hidden / LOG_FILE).write_bytes(os.fsencode(f"rla: the runs of this batch share their log: {shared_log}\n"))
        lease = MemberLease(paths.log, manifest, self._run.lease)
        lease.begin(manifest, hidden)
        atomic.rename(hidden, paths.log)
        return self._open(index, paths, lease, {})

    def _copy_parent(self, index: int, paths: RunPaths, hidden: Path) -> Manifest:
        resume = self._run.resume
        origin = self._parents[index] if self._parents and resume.is_at_fork_point else None
        if origin is None:
            return {}
        parent = Parent(origin, resume.checkpoint, resume.state.members[index].of_own_record(resume.state))
        copy_record(parent, hidden)
        copy_history(hidden / RECORD_FILE, origin.directory("results"), paths.directory("results"))
        return {"parent": parent.describe(self._frozen[index].as_json)}

    def _continue(self, index: int, paths: RunPaths) -> Member:
        manifest = self._manifest(index, paths)
        try:
            earlier = read_manifest(paths.log)
        except (FileNotFoundError, DamagedError):
            earlier = manifest  # the batch knows all that matters
        manifest["parent"] = earlier.get("parent")
        manifest["task"] = paths.task_name(earlier.get("task"))
        if at_start := earlier.get("params_at_start"):
            assigned = {key: value for key, value in earlier["params"].items() if at_start.get(key, ...) != value}
            manifest |= {"params_at_start": manifest["params"], "params": manifest["params"] | assigned}
        atomic.remove_leftovers(paths.log)
        lease = MemberLease(paths.log, manifest, self._run.lease)
        lease.begin(manifest)
        return self._open(index, paths, lease, set_after_start(manifest, [], is_singleton=False))

    def _open(self, index: int, paths: RunPaths, lease: RunLease, added: dict[str, Any]) -> Member:
        paths.create()
        values = copy_containers(self.shared | self._own[index] | added)
        views = set(self._request.config.views) - {"stdout", "log"}
        opening = Opening(paths, lease, values, paths.log, views)
        return Member(self._run, index, self._request, opening, self._frozen[index].with_values(added).pickled)

    def _open_stand_in(self, index: int, paths: RunPaths) -> Member:
        folder = stand_in_folder(self._run.folder.path, index)
        atomic.make_folder(folder)
        lease = RunLease(paths.log, self._manifest(index, paths), is_owner=False)
        opening = Opening(paths, lease, copy_containers(self.shared | self._own[index]), folder, ())
        return Member(self._run, index, self._request, opening, {})

    def _manifest(self, index: int, paths: RunPaths) -> Manifest:
        batch, task = self._run.paths, self._request.task
        own: Manifest = {
            "task": task if task_folder(task) == paths.task_folder else paths.task_folder,
            "record_date": paths.record_date,
            "params": self._frozen[index].as_json,
            "parent": None,
            "batch": {
                "task": batches.members_task(batch),
                "place": batches.place_of(batch),
                "index": index,
                "size": len(self._own),
            },
            # No heartbeat keeps these current, so readers work them out from the record.
            "summary": None,
            "step": None,
        }
        return without(self._run.lease.manifest, _OF_THE_BATCH_ALONE) | own

    def _report_absent(self, indices: list[int], listed: list[RunPaths]) -> None:
        if not indices:
            return
        names = [f"{listed[index].record_date} ({self._describe(index)})" for index in indices]
        away = stand_in_folder(self._run.paths.log, 0).parent
        self._run.folder.text.warn(
            f"{len(indices):,} of the batch's {len(listed):,} runs cannot be found in {self._run.paths.root}: "
            f"{first_of(names, 3)}. All train on, and the rows of these go to {away}. A run that is back at a later "
            "resume, by `rla restore` or `rla pull`, gets its rows from there."
        )

    def _describe(self, index: int) -> str:
        values = params.select(params.from_json(self._frozen[index].as_json), self._axes)
        return ", ".join(f"{key}={value}" for key, value in values)


def warn_of_stranded_runs(run: OpenRun) -> None:
    """A new batch was started, where the script may have meant to go on with runs whose batch is gone."""
    root = run.paths.root
    command = run.lease.manifest.get("command")
    seen = set()
    for paths in finder.list_runs(root, batches.members_task(run.paths), warn=lambda text: None):
        try:
            manifest = reader.read_json(paths.log / MANIFEST_FILE)
        except (OSError, StorageError):
            continue
        likely = batches.batch_places(paths, manifest)
        if not likely or likely[0] in seen or manifest.get("status") == FINISHED or manifest.get("command") != command:
            continue
        seen.add(likely[0])
        if batches.find_batch(paths, manifest) is None:
            run.folder.text.warn(
                f"these are new runs. {paths.record_date} is unfinished, but cannot go on: its batch "
                f"{likely[0].record_date} is not in {root}. Bring that back with `rla pull`, or remove the old runs."
            )


def _without_over(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key != batches.OVER}
