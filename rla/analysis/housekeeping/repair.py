"""Rebuilds a run's views from its record, and finds the passwords that RLAssistant left behind."""

from __future__ import annotations

import filecmp
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from rla.analysis.housekeeping import trash
from rla.analysis.housekeeping.parts import refuse_live
from rla.analysis.progress import with_progress
from rla.analysis.reading import cache, summary
from rla.analysis.reading.text_files import whole_lines
from rla.analysis.stored import StoredRun, paths_of
from rla.analysis.tensorboard_events import write_events
from rla.metrics.history import RECORD_FILE
from rla.metrics.views.base import FileView
from rla.metrics.views.csv_view import CSV_FILE, CsvView
from rla.metrics.views.json_view import JSON_FILE, JsonView
from rla.redaction import DISTINCTIVE_LENGTH
from rla.store.manifest import MANIFEST_FILE, read_manifest, write_json

VIEWS = ("csv", "json", "tensorboard")


def has_record(run: StoredRun) -> bool:
    return (run.log_dir / RECORD_FILE).is_file()


def rebuild_views(root: Path, runs: Sequence[StoredRun], views: Collection[str] = VIEWS) -> trash.Entry | None:
    """A CSV or JSON view that comes out different may hold someone's edits: the returned entry keeps the old one."""
    refuse_live(runs)
    entry = trash.Entry(trash.new_folder(root), "repair", [], [], replaces=True)
    try:
        for run in with_progress(runs, "Rebuilding views"):
            refuse_live([run])
            record = run.log_dir / RECORD_FILE
            for name, view in (("csv", CsvView(run.log_dir / CSV_FILE)), ("json", JsonView(run.log_dir / JSON_FILE))):
                if name in views:
                    _rebuild_keeping_old(view, record, run, entry)
            if "tensorboard" in views:
                write_events(run, record, run.log_dir)
            manifest = read_manifest(run.log_dir)
            if (current := summary.summarise(record))["summary"] != manifest.get("summary"):
                write_json(run.log_dir / MANIFEST_FILE, manifest | current, durable=True)
    finally:
        if entry.steps:
            trash.write_down(entry)
        else:
            shutil.rmtree(entry.folder, ignore_errors=True)
    cache.clear(root)
    return entry if entry.steps else None


def _rebuild_keeping_old(view: FileView, record: Path, run: StoredRun, entry: trash.Entry) -> None:
    kept = entry.folder / view.path.relative_to(entry.root)
    if had_view := view.path.is_file():
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(view.path, kept)
    view.rebuild(record, record.stat().st_size)
    view.close()
    if had_view and filecmp.cmp(kept, view.path, shallow=False):
        kept.unlink()
    elif had_view:
        entry.steps.append((view.path, kept))
        if (name := f"{run.task} {run.record_date}") not in entry.runs[-1:]:
            entry.runs.append(name)


def other_files_with(passwords: Collection[str], run: StoredRun) -> Iterator[Path]:
    """Logs, parameter files and copied configs of the run that also hold one of the passwords."""
    wanted = [password.encode("utf-8", "replace") for password in passwords if len(password) >= DISTINCTIVE_LENGTH]
    for folder in (run.log_dir, run.code_dir, paths_of(run).directory("hyperparameter")):
        for path in sorted(folder.rglob("*")):
            is_text = path.suffix in (".txt", ".yaml", ".yml", ".json", ".py") and path.is_file()
            if is_text and any(password in chunk for chunk in whole_lines(path) for password in wanted):
                yield path
