"""Stores sources as runs, once each.

A new run is built in a hidden folder and renamed into place. A run that is brought up to date gets its marks last, so
after a kill it still counts as behind.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import os
import shutil
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from rla.analysis.housekeeping import entries
from rla.analysis.progress import with_progress
from rla.analysis.tensorboard_events import write_events
from rla.errors import ConfigError, RlaError
from rla.importing import parameters, record
from rla.importing.contents import Contents
from rla.importing.folders import Search, Source, describe
from rla.importing.marks import Marks, Relation, new_marks, stored_marks
from rla.importing.naming import Names
from rla.importing.recorded import RecordedRuns
from rla.metrics.history import RECORD_FILE
from rla.metrics.views.csv_view import CSV_FILE, CsvView
from rla.metrics.views.json_view import JSON_FILE, JsonView
from rla.store import atomic, finder, params, reader
from rla.store.departures import ARCHIVE_FOLDER
from rla.store.lease import write_imported_manifest
from rla.store.manifest import FINISHED, FORMAT_VERSION, PARAMETER_FILE, Manifest, now, read_manifest, write_json
from rla.store.manifest_fields import ImportEntry
from rla.store.paths import BATCH_FOLDER, LOG, RunPaths, format_record_date, imported_run_name, is_imported, task_folder
from rla.stored.reading import notes
from rla.stored.run import StoredRun
from rla.text import activity
from rla.text.notices import printable, warn
from rla.text.redaction import redact
from rla.version import VERSION

_STAGING = ".rla-import-"


@dataclasses.dataclass
class Outcome:
    new: int = 0
    updated: int = 0
    unchanged: int = 0
    #: Folders of rla's own runs.
    own: int = 0
    #: Folders whose events rla recorded as they were written.
    recorded: int = 0
    faults: int = 0
    #: How many `progress.csv` took their steps from each column.
    step_columns: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    #: The other tasks in which runs were found that had been imported before.
    other_tasks: set[str] = dataclasses.field(default_factory=set)
    #: Folders that added to the run of a folder with another name, and that name.
    continued: dict[Path, str] = dataclasses.field(default_factory=dict)


def import_paths(paths: Sequence[Path], root: Path, task: str, pattern: str | None, pairs: Sequence[str]) -> Outcome:
    importer = _Importer(root, task, pattern, pairs)
    search = Search(importer.report)
    with activity.showing("looking for logs"):
        sources = search.sources(paths)
    importer.outcome.own = search.own_runs
    if sources:
        atomic.make_folder(root / LOG)
        # Imports take turns, and no run is moved or removed meanwhile.
        with entries.locking(root):
            importer.run(sources)
    return importer.outcome


class _Importer:
    def __init__(self, root: Path, task: str, pattern: str | None, pairs: Sequence[str]) -> None:
        self.outcome = Outcome()
        self._root, self._task, self._task_folder = root, task, _checked_task(task)
        self._pattern = None if pattern is None else parameters.NamePattern(pattern)
        self._settings = params.to_json(parameters.read_settings(pairs))
        self._staging = root / LOG / f"{_STAGING}{atomic.unique_token()}"
        self._by_mark: dict[str, list[RunPaths]] = {}
        self._taken_dates: set[str] = set()
        self._names = Names(())
        self._recorded = RecordedRuns(())
        #: The runs that this import has dealt with, and the source of each.
        self._done: dict[RunPaths, Source] = {}

    def report(self, text: str) -> None:
        self.outcome.faults += 1
        warn(text)

    def run(self, sources: Sequence[Source]) -> None:
        self._remove_leftovers()
        self._names = Names(sources)
        self._list_stored()
        try:
            for source in with_progress(sources, "Importing"):
                try:
                    with activity.showing(f"reading {source.name}"):
                        self._import(source)
                except (RlaError, OSError) as error:
                    self.report(f"{source.folder} is not imported. {describe(error)}")
                    shutil.rmtree(self._staging, ignore_errors=True)
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)

    def _remove_leftovers(self) -> None:
        for name in reader.names(self._staging.parent):
            if name.startswith(_STAGING):
                # Renamed first: where files cannot be locked, its import may be alive, and must not store half a run.
                atomic.rename(self._staging.with_name(name), self._staging)
                shutil.rmtree(self._staging)

    def _list_stored(self) -> None:
        own = []
        for root in (self._root, self._root / ARCHIVE_FOLDER):
            for paths in finder.list_runs(root):
                self._taken_dates.add(paths.record_date)
                if not is_imported(paths):
                    own.append(paths)
                    continue
                if paths.task_folder == self._task_folder:
                    with contextlib.suppress(OSError):
                        self._names.taken.add(notes.read_notes(paths.log, strict=True).name)
                try:
                    with stored_marks(paths.log) as marks:
                        self._remember(paths, marks)
                except OSError as error:
                    remedy = f"Its source may be imported a second time. If so, remove it: rla rm {paths.record_date}"
                    self.report(f"a run that was imported earlier cannot be told. {describe(error)} {remedy}")
        self._recorded = RecordedRuns(own)

    def _remember(self, paths: RunPaths, marks: Marks) -> None:
        for mark in marks.trails:
            known = self._by_mark.setdefault(mark, [])
            if paths not in known:
                known.append(paths)

    def _import(self, source: Source) -> None:
        report = functools.cache(self.report)  # each text once, however many events it concerns
        with new_marks() as marks:
            contents = Contents(source, marks, report)
            if not marks.trails:
                return
            is_known = any(mark in self._by_mark for mark in marks.trails)
            recorded, is_all = (None, False) if is_known else self._recorded.find(source)
            if recorded and is_all:
                self.outcome.recorded += 1
                return
            if recorded:
                warn(
                    f"the run {recorded.record_date} has recorded a part of {source.folder}. The folder is imported "
                    "whole, so compare only one of the two runs with others."
                )
            self.outcome.step_columns.update(table.header.step for table in contents.tables if table.header)
            given = self._given(source)
            relation, stored = self._closest(contents, marks, given)
            if stored is None or relation is Relation.UNRELATED:
                self._create(contents, marks, given)
            elif relation is not Relation.DIVERGED:
                self._bring_up_to_date(stored, relation, contents, marks, given)
            elif contents.is_whole:
                warn(
                    f"{source.folder} shares a file with the run {stored.record_date}, but each has data that the "
                    "other lacks. It becomes a run of its own."
                )
                self._create(contents, marks, given)
            else:
                report(f"the run {stored.record_date} is left as it is, until all of {source.folder} can be read.")

    def _given(self, source: Source) -> ImportEntry:
        name = printable(redact(source.name))[: notes.MAX_NAME_LENGTH]
        entry: ImportEntry = {"folder": name}
        if self._settings:
            entry["set"] = self._settings
        if self._pattern:
            found = self._pattern.read(source.folder, source.name)
            if found is None:
                warn(f"{source.folder} does not fit {self._pattern.text!r}, so no parameters are read from its name.")
            else:
                entry["from_name"] = params.to_json(found)
        return entry

    def _closest(self, contents: Contents, marks: Marks, given: ImportEntry) -> tuple[Relation, RunPaths | None]:
        found = []
        for paths in dict.fromkeys(paths for mark in marks.trails for paths in self._by_mark.get(mark, ())):
            with stored_marks(paths.log) as stored:
                relation = marks.relation_to(stored)
            if relation is Relation.UNRELATED or self._is_other(paths, relation, contents, given):
                continue
            found.append((relation, paths in self._done, paths))
        if not found:
            return Relation.UNRELATED, None
        relation, _, paths = min(found)
        return relation, paths

    def _is_other(self, paths: RunPaths, relation: Relation, contents: Contents, given: ImportEntry) -> bool:
        """Another folder with other parameters is no copy.

        Without wall times, two runs may have the same logs. With them, one may have gone on from a copy of the other.
        """
        if contents.is_dated and relation not in (Relation.OLDER, Relation.GROWN):
            return False
        manifest = read_manifest(paths.log)
        has_same_name = manifest.get("imported", {}).get("folder") == given["folder"]
        if has_same_name and (contents.is_dated or paths not in self._done):
            return False
        stored, own = params.flatten(manifest["params"]), params.flatten(_params(contents, given))
        return any(stored[key] != own[key] for key in stored.keys() & own.keys())

    def _convert(self, contents: Contents) -> record.Written:
        self._staging.mkdir()
        with activity.showing(f"importing {contents.source.name}", contents.size):
            return record.write_record(contents.points(), self._staging)

    def _create(self, contents: Contents, marks: Marks, given: ImportEntry) -> None:
        written = self._convert(contents)
        if not (self._staging / RECORD_FILE).stat().st_size and not contents.params:
            shutil.rmtree(self._staging)
            return
        # Secrets among the parameters are known by now.
        given["folder"] = redact(given["folder"])[: notes.MAX_NAME_LENGTH]
        moment = datetime.fromtimestamp(contents.start)
        while format_record_date(moment) in self._taken_dates:
            moment += timedelta(microseconds=1)
        day = format_record_date(moment).rpartition("/")[0]
        paths = RunPaths(self._root, self._task_folder, day, imported_run_name(moment, given["folder"]))
        manifest: Manifest = {
            "format_version": FORMAT_VERSION,
            "task": self._task,
            "record_date": paths.record_date,
            "parent": None,
            "start": _iso(contents.start),
            "attempt": 1,
            "has_checkpoint": False,
        }
        _describe(self._staging, manifest, contents, written, given)
        name = self._names.choose(contents.source)
        notes.set_name(self._staging, name)
        marks.save(self._staging, (self._staging / RECORD_FILE).stat().st_size)
        atomic.make_folder(paths.log.parent)
        atomic.rename(self._staging, paths.log)
        self._taken_dates.add(paths.record_date)
        self._names.taken.add(name)
        self._remember(paths, marks)
        self._done[paths] = contents.source
        self.outcome.new += 1

    def _bring_up_to_date(
        self, paths: RunPaths, relation: Relation, contents: Contents, marks: Marks, given: ImportEntry
    ) -> None:
        source, earlier = contents.source, self._done.get(paths)
        if paths.task_folder != self._task_folder:
            self.outcome.other_tasks.add(paths.task_folder)
        if earlier and not os.path.samefile(earlier.folder, source.folder):
            warn(f"{source.folder} and {earlier.folder} are copies of the same logs, so they make one run.")
        elif relation is Relation.OLDER and contents.is_whole and not earlier:
            warn(f"{source.folder} holds only a part of the run {paths.record_date}, which is left as it is.")
        if relation is Relation.OLDER or (earlier and relation is Relation.SAME):
            self.outcome.unchanged += not earlier and relation is Relation.OLDER
            return
        self._done[paths] = source
        manifest = read_manifest(paths.log)
        entry = manifest.get("imported", {})
        first_folder = entry.get("folder", given["folder"])
        if relation is Relation.GROWN and not earlier and first_folder != given["folder"]:
            self.outcome.continued[source.folder] = first_folder
        given = entry | given | {"folder": first_folder}
        if relation is Relation.SAME and given == entry and _is_current(paths, manifest, contents, given):
            self.outcome.unchanged += 1
            return
        if not contents.is_dated and "start" in manifest:
            contents.start = datetime.fromisoformat(manifest["start"]).timestamp()
        written = self._convert(contents)
        atomic.remove_leftovers(paths.log)
        record.update_record(paths.log, self._staging)
        _describe(paths.log, manifest, contents, written, given)
        _rebuild_views(paths)
        marks.save(paths.log, (paths.log / RECORD_FILE).stat().st_size)
        shutil.rmtree(self._staging)
        self._remember(paths, marks)
        self.outcome.updated += not earlier


def _checked_task(task: str) -> str:
    folder = task_folder(task)
    if folder.count("/") >= finder.MAX_TASK_DEPTH or BATCH_FOLDER in folder.split("/")[1:]:
        raise ConfigError(
            f"A task has at most {finder.MAX_TASK_DEPTH} levels, and no {BATCH_FOLDER!r} below the first. "
            f"Choose another name than {task[:80]!r}."
        )
    return folder


def _params(contents: Contents, given: ImportEntry) -> dict[str, Any]:
    return parameters.with_given(contents.params, given.get("from_name", {}) | given.get("set", {}))


def _is_current(paths: RunPaths, manifest: Manifest, contents: Contents, given: ImportEntry) -> bool:
    """False if a parameter file has changed, or a power cut has shortened the record."""
    status = reader.status(paths.log / RECORD_FILE)
    with stored_marks(paths.log) as marks:
        if status is None or status.st_size != marks.record_bytes:
            return False
    stored = params.flatten(manifest["params"])
    return all(
        key in stored and stored[key] == value for key, value in params.flatten(_params(contents, given)).items()
    )


def _describe(
    log_dir: Path, manifest: Manifest, contents: Contents, written: record.Written, given: ImportEntry
) -> None:
    values = _params(contents, given)
    write_json(log_dir / PARAMETER_FILE, values)
    fields: Manifest = {
        "rla": VERSION,
        "params": values,
        "imported": given,
        "status": FINISHED,
        "end": _iso(max(written.end, contents.start)),
        # Sync tells the newer of two manifests by it.
        "heartbeat": now(),
        "step": written.step,
        "summary": written.summary,
    }
    write_imported_manifest(log_dir, manifest | fields)


def _rebuild_views(paths: RunPaths) -> None:
    """Those that `rla repair` has made."""
    file = paths.log / RECORD_FILE
    for name, kind in ((CSV_FILE, CsvView), (JSON_FILE, JsonView)):
        if reader.exists(paths.log / name):
            view = kind(paths.log / name)
            view.rebuild(file, file.stat().st_size)
            view.close()
    if reader.exists(paths.log / "tb"):
        write_events(StoredRun(paths), file, paths.log)


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="milliseconds")
