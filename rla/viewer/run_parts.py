"""The parts of one run's page."""

from __future__ import annotations

import contextlib
import functools
import math
import re
import shlex
import stat
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy

from rla.analysis.catalog import FIGURE_POINTS
from rla.analysis.differences import literal
from rla.analysis.live import stamp_of
from rla.analysis.snapshots import files_of, snapshot_folders, source_lines
from rla.errors import RunNotFoundError, StorageError
from rla.metrics import history, rows
from rla.metrics.text_log import LOG_FILE, OUTPUT_FILE
from rla.metrics.values import clean_text
from rla.run.measuring import SECONDS_BETWEEN_SAMPLES, SYSTEM_FILE
from rla.store.manifest import CRASHED
from rla.store.params import flatten
from rla.store.paths import RANKS_DIR
from rla.stored import legacy, logs
from rla.stored.reading.media import DOWNLOAD_TYPES, MediaFile, list_media, media_type, series_of
from rla.stored.run import StoredRun, manifest_of, missing_batch, resume_history, shared_or_own_paths, shared_paths
from rla.timing.profile import PROFILE_FILE, read_profile
from rla.viewer.comparison import diff
from rla.viewer.downsample import keeping_spikes
from rla.viewer.site import Site, heading
from rla.viewer.view import View
from rla.viewer.wire import Answer, cell, logged_cell

LOG_LINES = 1000
MAX_LOG_BYTES = 1 << 20
MAX_SAMPLE_GAP = 5 * SECONDS_BETWEEN_SAMPLES
SUMMARY_STATS = ("last", "step", "min", "max", "count")


def about(site: Site, view: View) -> Answer:
    run = site.run(view.get("run"))
    manifest = manifest_of(run)
    facts = {key: manifest.get(key) for key in ("host", "ranks", "python")} | {
        "sweep": run.sweep,
        "batch": run.batch and "{record_date}, at index {index} of {size} runs".format(**run.batch),
        "attempts": manifest.get("attempt") if manifest.get("attempt") != 1 else None,
        "command": shlex.join(map(str, manifest.get("command") or ())),
        "git": ", ".join(f"{part} {value}" for part, value in (manifest.get("git") or {}).items()),
        "forked from": _origin(run.parent),
        "rerun of": _origin(run.rerun_of),
        "folder": logged_cell(run, run.log_dir.relative_to(site.root).as_posix()),
    }
    params, title = flatten(run.params), heading(run)
    # A batch has the heartbeat of its runs.
    has_crashed_alone = title["status"] == CRASHED and not run.batch
    return {
        **title,
        "last_heartbeat": manifest.get("heartbeat") if has_crashed_alone else None,
        "tags": run.tags,
        "note": run.note,
        **{key: manifest.get(key) for key in ("start", "end", "ranks")},
        "distinctions": site.grouping(View().having(task=run.task)).distinctions(run),
        "facts": [[name, cell(value)] for name, value in facts.items() if value not in (None, "")],
        "traceback": manifest.get("traceback"),
        "params": [[key, cell(value)] for key, value in params.items()],
        "shown_params": [[key, cell(literal(value))] for key, value in params.items()],
        "summary": [
            [key, *(logged_cell(run, stats.get(name), key) for name in SUMMARY_STATS)]
            for key, stats in sorted(run.summary.items())
        ],
        **_checkpoints(site, run),
        **resume_history(run)._asdict(),
    }


def whereabouts(site: Site, view: View) -> Answer:
    """For each of the view's runs that is not listed, what is known of it."""
    missing = []
    for name in [view.get("run"), *(view.all("other") or ())]:
        namesakes = [heading(run) for run in site.runs if name.endswith(f"/{run.record_date}")]
        if name not in [run["id"] for run in namesakes]:
            left_out = {f"{paths.task_folder}/{paths.record_date}": why for paths, why in site.catalog.problems.items()}
            missing.append({"id": name, "elsewhere": namesakes, "problem": left_out.get(name)})
    return {"missing": missing}


def log(site: Site, view: View) -> Answer:
    return _text_file(site, view, LOG_FILE)


def output(site: Site, view: View) -> Answer:
    return _text_file(site, view, OUTPUT_FILE)


def system(site: Site, view: View) -> Answer:
    file = _rank_file(site, view, SYSTEM_FILE)
    found = _system_metrics(file, _start_of(site.run(view.get("run")))) if file else {}
    return {"readings": [{"name": name, **_reading(found[name])} for name in sorted(found)]}


def timing(site: Site, view: View) -> Answer:
    if not (file := _rank_file(site, view, PROFILE_FILE)):
        return {"seconds": 0, "blocks": []}
    profile = read_profile(file.parent)
    return {"seconds": profile.seconds, "blocks": [line._asdict() for line in profile.lines()]}


def media(site: Site, view: View) -> Answer:
    folder = site.guard.checked(site.run(view.get("run")).results_dir)
    keys = []
    for key, files in list_media(folder).items():
        if entries := list(filter(None, (_media_entry(folder, file) for file in files))):
            keys.append({"key": key, "series": series_of(files[0]), "files": entries})
    return {"keys": keys}


def media_file(site: Site, view: View) -> Path:
    folder, name = site.guard.checked(site.run(view.get("run")).results_dir), view.get("name")
    # The real path has no `..` and no link, so whatever name has either differs from it.
    with contextlib.suppress(ValueError, OSError):
        real_folder = folder.resolve()
        file = real_folder / name
        if media_type(file) and file.resolve() == file and real_folder in file.parents and file.is_file():
            return file
    raise RunNotFoundError(f"The run has no image or video {name[:200]!r}.")


def sources(site: Site, view: View) -> Answer:
    run = site.run(view.get("run"))
    site.guard.checked(run.code_dir)
    script = (manifest_of(run).get("source") or {}).get("script")
    return {"names": sorted(_source_files(site, run)), "script": script, "attempt": max(snapshot_folders(run))}


def source(site: Site, view: View) -> Answer:
    run, name = site.run(view.get("run")), view.get("name")
    if not (file := _source_files(site, run).get(name)):
        raise RunNotFoundError(f"The run's snapshot has no file {name[:200]!r}. Choose one from the list.")
    return {"lines": source_lines(file, logs.known_passwords(run))}


def _text_file(site: Site, view: View, name: str) -> Answer:
    """Its last lines, or the last of those that hold the text `find`."""
    run, file = site.run(view.get("run")), _rank_file(site, view, name)
    if not (text := view.get("find")):
        return _end_of(site, run, file) if file else {"lines": []}
    found = _search(run, file, text, stamp_of(file)) if file else logs.Matches(0, [])
    return {"find": text, "total": found.total, "matches": found.lines}


def _end_of(site: Site, run: StoredRun, file: Path) -> Answer:
    lines, is_cut = logs.last_lines(run, file, LOG_LINES, MAX_LOG_BYTES)
    if not is_cut:
        return {"lines": lines}
    return {"lines": lines, "whole_file": logged_cell(run, file.relative_to(site.root).as_posix())}


@functools.lru_cache(maxsize=4)
def _search(run: StoredRun, file: Path, text: str, stamp: object) -> logs.Matches:
    """The page asks again and again, and the file is read only if its stamp has changed."""
    return logs.search(run, file, text, LOG_LINES)


def _origin(entry: dict[str, Any] | None) -> str:
    if not entry:
        return ""
    return f"{entry.get('task')} {entry.get('record_date')}" + (f" at step {entry['step']}" if "step" in entry else "")


def _media_entry(folder: Path, file: MediaFile) -> Answer | None:
    """None for a link, and for a file that a resume has just set aside."""
    try:
        status = (folder / file.name).lstat()
    except FileNotFoundError:
        return None
    if stat.S_ISLNK(status.st_mode):
        return None
    kind = media_type(file.name)
    # A resume writes other pictures under the same names.
    version = f"{status.st_mtime_ns}-{status.st_size}"
    return {**file._asdict(), "type": kind, "is_download": kind in DOWNLOAD_TYPES, "version": version}


def _checkpoints(site: Site, run: StoredRun) -> Answer:
    """From names and receipts. No checkpoint is opened."""
    if problem := missing_batch(run):
        return {"checkpoints": [], "checkpoint_problem": problem}
    paths = shared_paths(run)
    try:
        folder = site.guard.checked(paths.checkpoint)
        for path in folder.rglob("*"):
            site.guard.checked(path)
        found = legacy.checkpoint_scanner(paths)(folder)
        rows = [
            [each.name, each.step, cell(each.score), _size(map(each.path, [*each.files, *each.packs])), each.problem]
            for each in found
        ]
    except StorageError as error:
        return {"checkpoints": [], "checkpoint_problem": str(error)}
    return {"checkpoints": rows}


def _size(files: Iterable[Path]) -> int | None:
    with contextlib.suppress(OSError):
        return sum(file.stat().st_size for file in files)
    return None


def _source_files(site: Site, run: StoredRun) -> dict[str, Path]:
    *_, latest = snapshot_folders(run).values()
    return {clean_text(name): path for name, path in files_of(latest, site.guard.holds).items()}


def _rank_file(site: Site, view: View, name: str) -> Path | None:
    """A file of which each rank writes its own. No link: one inside the root could lead to a password."""
    folder = shared_or_own_paths(site.run(view.get("run"))).log
    if re.fullmatch(r"[1-9][0-9]{0,8}", rank := view.get("rank")):
        folder = folder / RANKS_DIR / rank
    file = site.guard.checked(folder / name)
    return file if file.is_file() and not file.is_symlink() else None


def _start_of(run: StoredRun) -> float:
    """Infinite if it is not known."""
    try:
        return datetime.fromisoformat(manifest_of(run)["start"]).timestamp()
    except (KeyError, TypeError, ValueError):
        return math.inf


def _system_metrics(file: Path, start: float) -> dict[str, dict[float, float]]:
    """By name, against the seconds since the run first started."""
    samples = [row.cells for row in map(rows.decode, history.lines(file)) if row]
    # Another rank's clock may be behind.
    start = min([start, *(cells[rows.TIMESTAMP] for cells in samples)])
    by_name: dict[str, dict[float, float]] = {}
    for cells in samples:
        for name, value in cells.items():
            if name not in (rows.STEP, rows.TIMESTAMP, "format_version") and _is_number(value):
                by_name.setdefault(name, {})[cells[rows.TIMESTAMP] - start] = value
    return by_name


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _reading(by_time: dict[float, float]) -> Answer:
    """No line is drawn across a time without samples, such as the wait for a resume."""
    xs, ys = numpy.array(sorted(by_time.items()), float).T
    after_gaps = numpy.flatnonzero(numpy.diff(xs) > MAX_SAMPLE_GAP) + 1
    kept = numpy.union1d(keeping_spikes(ys, FIGURE_POINTS), numpy.concatenate([after_gaps - 1, after_gaps]))
    return {"x": xs[kept], "center": ys[kept], "breaks": kept.searchsorted(after_gaps)}


ENDPOINTS = (about, whereabouts, log, output, system, timing, media, sources, source, diff)
