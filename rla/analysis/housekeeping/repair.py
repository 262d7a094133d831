"""Rebuilds a run's views from its record, and finds the passwords that RLAssistant left behind.

People edit the CSV and JSON views by hand, so replacing one must not lose the edits.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from rla.analysis.housekeeping import entries, transfer
from rla.analysis.housekeeping.entries import REPAIR, Entry
from rla.analysis.housekeeping.parts import refuse_live
from rla.analysis.progress import with_progress
from rla.analysis.tensorboard_events import write_events
from rla.metrics.history import RECORD_FILE
from rla.metrics.open_rows import recover_open_rows
from rla.metrics.views.csv_view import CSV_FILE, CsvView
from rla.metrics.views.json_view import JSON_FILE, JsonView
from rla.metrics.views.summary_view import SummaryView
from rla.store import atomic, reader
from rla.store.lease import amend_manifest
from rla.store.manifest import read_manifest
from rla.stored import cache
from rla.stored.reading import summary
from rla.stored.run import StoredRun, paths_of
from rla.stored.text_files import whole_lines
from rla.text import activity, notices
from rla.text.redaction import DISTINCTIVE_LENGTH

VIEWS = ("csv", "json", "tensorboard")

_VIEW_CLASSES = {CSV_FILE: CsvView, JSON_FILE: JsonView}


def has_record(run: StoredRun) -> bool:
    return reader.is_file(run.log_dir / RECORD_FILE)


def stopped_repair(root: Path, request: str) -> Entry | None:
    """The entry of this same command, if that was killed."""
    found = [entry for entry in entries.unfinished_entries(root) if entry.replaces and entry.request == request]
    return found[-1] if found else None


def rebuild_views(root: Path, runs: Sequence[StoredRun], views: Collection[str], request: str) -> Entry | None:
    """A CSV or JSON view that comes out different may hold someone's edits: the returned entry keeps the old one."""
    with entries.locking(root):
        refuse_live(runs)
        names = [f"{run.task} {run.record_date}" for run in runs]
        entry = Entry(_folder_for(root, request), REPAIR, names, [], replaces=True, request=request)
        entries.write_plan(entry)
        try:
            for run in with_progress(runs, "Rebuilding views"):
                refuse_live([run])
                with activity.showing(f"rebuilding the views of {run.record_date}"):
                    _rebuild(run, views, entry)
        except BaseException:
            with contextlib.suppress(OSError):
                if not entries.kept_views(entry.folder):
                    entries.drop(entry)
            raise
        cache.clear(root)
        return _close(entry)


def _folder_for(root: Path, request: str) -> Path:
    """A repair that was killed goes on in its entry, so that one `rla restore` undoes it all."""
    folder = entries.new_folder(root)
    for entry in entries.unfinished_entries(root):
        if entry.is_restore or not entry.replaces:
            continue
        if entry.request == request and not any(is_edited_again(view, kept) for view, kept in entry.steps):
            folder = entry.folder
        else:
            _close(entry)
    return folder


def _close(entry: Entry) -> Entry | None:
    steps = entries.kept_views(entry.folder)
    if not steps:
        entries.drop(entry)
        return None
    done = entry._replace(steps=steps, runs=entries.runs_of_views(entry.root, steps))
    entries.write_plan(done)
    entries.close(done)
    return done


def _rebuild(run: StoredRun, views: Collection[str], entry: Entry) -> None:
    record = run.log_dir / RECORD_FILE
    atomic.remove_leftovers(run.log_dir)
    recover_open_rows(record, notices.WarnOnce(notices.warn))
    for name, view in (("csv", run.log_dir / CSV_FILE), ("json", run.log_dir / JSON_FILE)):
        if name in views:
            _rebuild_keeping_old(view, entry.folder / view.relative_to(entry.root))
    if "tensorboard" in views:
        transfer.attempt("rebuild the events of", run.log_dir, lambda: write_events(run, record, run.log_dir))
    manifest = read_manifest(run.log_dir)
    with activity.showing(f"rebuilding {SummaryView.label}", reader.retried(record, record.stat).st_size):
        current = reader.retried(record, lambda: summary.summarise(record, activity.advance))
    if current["summary"] != manifest.get("summary"):
        amend_manifest(run.log_dir, manifest, current)


def other_files_with(passwords: Collection[str], run: StoredRun) -> Iterator[Path]:
    """Logs, parameter files and copied configs of the run that also hold one of the passwords."""
    wanted = [password.encode("utf-8", "replace") for password in passwords if len(password) >= DISTINCTIVE_LENGTH]
    for folder in (run.log_dir, run.code_dir, paths_of(run).directory("hyperparameter")):
        for path in sorted(reader.files_under(folder)):
            is_text = path.suffix in (".txt", ".log", ".yaml", ".yml", ".json", ".py") and reader.is_file(path)
            if is_text and _holds_any(path, wanted):
                yield path


def _holds_any(path: Path, wanted: Collection[bytes]) -> bool:
    return reader.retried(path, lambda: any(text in chunk for chunk in whole_lines(path) for text in wanted))


def _rebuild_keeping_old(view: Path, kept: Path) -> None:
    """If the view comes out different, the old one is safe at `kept` before it is replaced."""
    with _rebuilt_aside(view) as rebuilt:
        if _digest(view) not in (None, _digest(rebuilt)):
            transfer.replace_with_copy(view, kept)
        atomic.replace(rebuilt, view)


def is_edited_again(view: Path, kept: Path) -> bool:
    """Whether the view is neither the one that was kept, nor what its record gives."""
    if _digest(view) in (None, _digest(kept)):
        return False
    if view.name not in _VIEW_CLASSES or not reader.exists(view.with_name(RECORD_FILE)):
        return True
    with _rebuilt_aside(view) as rebuilt:
        return _digest(rebuilt) != _digest(view)


@contextlib.contextmanager
def _rebuilt_aside(path: Path) -> Iterator[Path]:
    """Under a hidden name beside the view, until the block ends."""
    view = _VIEW_CLASSES[path.name](path.with_name(f".{path.name}{atomic.TEMPORARY_SUFFIX}"))
    view.label = path.name
    record = path.with_name(RECORD_FILE)
    with contextlib.closing(view):
        transfer.attempt("rebuild", path, lambda: view.rebuild(record, record.stat().st_size))
    try:
        yield view.path
    finally:
        view.path.unlink(missing_ok=True)


def _digest(path: Path) -> bytes | None:
    """None if the file is absent."""

    def read() -> bytes:
        digest = hashlib.sha256()
        with path.open("rb") as file:
            for chunk in iter(lambda: file.read(1 << 20), b""):
                digest.update(chunk)
        return digest.digest()

    try:
        return reader.retried(path, read)
    except FileNotFoundError:
        return None
