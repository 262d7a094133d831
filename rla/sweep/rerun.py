"""Runs a stored run's command again, on its stored source, in a scratch folder, and compares the metrics."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import platform
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rla.errors import UsageError
from rla.metrics.rows import STEP, TIMESTAMP
from rla.snapshot.environment import package_versions
from rla.snapshot.take import RESUMED_PREFIX, files_in, stored_diff
from rla.store import batches, params, reader
from rla.store.assignment import Assignment
from rla.store.manifest import FINISHED, Manifest, read_manifest
from rla.stored.reading.sources import metrics_file, read_rows
from rla.stored.run import StoredRun, is_legacy, paths_of, shared_paths
from rla.sweep.execution import WORK, own_environment
from rla.sweep.outcome import Outcome, as_listed, judge, runs_of
from rla.sweep.resume import StoredCommand, as_captured, run_in_foreground, with_trials_switches
from rla.sweep.source import Source, import_paths, write_source
from rla.sweep.workspace import Workspace, WorkspaceTemplate
from rla.text import notices

#: What rla and common frameworks log from the wall clock.
CLOCK_METRICS = ("time_used/*", "fph", "fps", "sps", "*/fps", "*/sps", "time/time_elapsed")


class Rerun(NamedTuple):
    outcome: Outcome
    #: Of the runs that the command started, the one most like the original.
    run: StoredRun | None
    #: Where the files are that the script wrote in its working directory, if it wrote any.
    files: Path | None
    #: Each original with its rerun: the one run, or all of its batch that are here.
    pairs: list[tuple[StoredRun, StoredRun]]


def rerun(original: StoredRun, project: Path | None, arguments: Sequence[str] = ()) -> Rerun:
    """`arguments` give the command's masked values. Any others are added to it."""
    # Unmasked, since an earlier version stored the command whole.
    manifest = {} if is_legacy(original) else read_manifest(shared_paths(original).log)
    root = paths_of(original).root
    command, source = _command_and_source(original, manifest, project, arguments)
    _warn_of_differences(manifest)
    if batch := original.batch:
        notices.show(sys.stderr, f"rla: the {batch['size']:,} runs of its batch train together, so all are rerun.\n")
    scratch = Path(os.path.realpath(tempfile.mkdtemp(prefix="rla-rerun-")))
    try:
        template = _unpack(original, manifest, source, scratch / "source")
        with template.warning_of_writes(), Workspace(template, scratch / WORK, command) as workspace:
            # All new runs of a batch get this label, so it names the batch.
            labels: Manifest = {"rerun_of": {"task": original.task, "record_date": shared_paths(original).record_date}}
            assignment = Assignment(
                str(root), str(scratch), 1, str(template.folder), str(workspace.project), command, labels
            )
            environment = workspace.environment(own_environment()) | assignment.as_environment()
            environment = as_captured(with_trials_switches(environment, manifest), original, manifest)
            process = run_in_foreground(workspace.command, workspace.cwd, environment)
        outcome = judge(root, scratch, 1, process, was_stopped=False)
        runs = [StoredRun(paths) for linked in runs_of(root, scratch) for paths in as_listed(linked)]
    finally:
        _tidy(scratch)

    def distance(run: StoredRun) -> tuple[bool, int, bool]:
        differences = len(params.differences(run.params, original.params))
        return run.task != original.task, differences, _index(run) != _index(original)

    new = min(runs, key=distance, default=None)
    return Rerun(outcome, new, workspace.project if scratch.exists() else None, _pairs(original, new) if new else [])


def _index(run: StoredRun) -> int | None:
    return (run.batch or {}).get("index")


def _pairs(original: StoredRun, new: StoredRun) -> list[tuple[StoredRun, StoredRun]]:
    if not (original.batch and new.batch) or _index(original) != _index(new):
        return [(original, new)]
    before, after = (batches.find_members(shared_paths(run)) for run in (original, new))
    return [(StoredRun(old), StoredRun(again)) for old, again in zip(before, after, strict=False) if old and again]


def _tidy(scratch: Path) -> None:
    """Keeps what the script wrote. Only an empty folder can be removed by `rmdir`, so no failed look loses that."""
    with contextlib.suppress(OSError):
        for name in set(reader.names(scratch)) - {WORK}:
            if reader.is_folder(scratch / name):
                shutil.rmtree(scratch / name, ignore_errors=True)
            else:
                (scratch / name).unlink()
        scratch.rmdir()


def _command_and_source(
    original: StoredRun, manifest: Manifest, project: Path | None, arguments: Sequence[str]
) -> tuple[list[str], Source]:
    stored = StoredCommand(manifest)
    is_repeatable = stored.script or stored.is_whole or "-c" in stored.words[1:2]
    source = manifest.get("source")
    if not (stored.words and source and is_repeatable):
        raise UsageError(
            f"{original.record_date} has no stored script and command. "
            "Runs of a notebook, a prompt or RLAssistant cannot be rerun, nor can imported ones."
        )
    is_at = Path(os.path.realpath(project or (stored.project if stored.project.is_dir() else ".")))
    command, cwd = stored.words_in(is_at, arguments), stored.cwd_in(is_at)
    stored.point_at_script(command, is_at)
    masks = source.get("masked", []), source.get("masking", {})
    return command, Source(str(is_at), str(cwd), manifest.get("git"), [], import_paths(is_at), None, *masks)


def _unpack(original: StoredRun, manifest: Manifest, source: Source, folder: Path) -> WorkspaceTemplate:
    entry = manifest["source"] or {}
    snapshot = entry["snapshot"] or "."
    files = files_in(original.code_dir / snapshot)
    stored = {place: file for place, file in files.items() if not place.parts[0].startswith(RESUMED_PREFIX)}
    if not stored and entry["script"]:
        raise UsageError(f"The run's source is not in {original.code_dir}. Fetch it with: rla pull --kinds code")
    if snapshot != ".":
        notices.warn("the source changed while the run was resumed. The rerun uses the last one throughout.")
    contents = {place: reader.read_bytes(file) for place, file in stored.items()}
    write_source(folder, source, contents, stored, stored_diff(shared_paths(original).log) if snapshot == "." else b"")
    template = WorkspaceTemplate(folder)
    if live := [place.as_posix() for place in template.links if place.suffix == ".py"]:
        notices.warn(f"the snapshot lacks {notices.first_of(live)}. If the script imports one, it gets the project's.")
    return template


def _warn_of_differences(manifest: Manifest) -> None:
    then = {"Python": manifest.get("python"), **(manifest.get("packages") or {})}
    today = {"Python": platform.python_version(), **package_versions()}
    changes = [f"{name} {then[name]} -> {today.get(name, 'missing')}" for name in then if then[name] != today.get(name)]
    if changes:
        notices.warn(f"packages differ from the original's, so the results may: {notices.first_of(changes, 30)}.")


class MetricComparison(NamedTuple):
    values: int
    metrics: int
    #: By metric, the first difference.
    differences: dict[str, str]
    ignored: list[str]


def compare_all(pairs: Sequence[tuple[StoredRun, StoredRun]], ignore: Sequence[str]) -> MetricComparison:
    """With several pairs, a metric's first difference names its run."""
    found = {original.record_date: compare(original, again, ignore) for original, again in pairs}
    differences: dict[str, str] = {}
    for record_date, each in found.items():
        for metric, text in each.differences.items():
            differences.setdefault(metric, f"in {record_date}, {text}" if len(pairs) > 1 else text)
    values = sum(each.values for each in found.values())
    metrics = max(len(differences), *(each.metrics for each in found.values()))
    ignored = sorted({name for each in found.values() for name in each.ignored})
    return MetricComparison(values, metrics, differences, ignored)


def compare(original: StoredRun, rerun: StoredRun, ignore: Sequence[str]) -> MetricComparison:
    """Exactly, step by step. An original that did not finish is compared as far as it got."""
    old, new = _series(original), _series(rerun)
    is_whole = original.status == FINISHED
    names = list(old | new if is_whole else old)
    patterns = [pattern.lower() for pattern in (*CLOCK_METRICS, *ignore)]
    ignored = [name for name in names if any(fnmatch.fnmatchcase(name.lower(), pattern) for pattern in patterns)]
    compared = [name for name in names if name not in ignored]
    differences = {}
    for name in compared:
        again = new[name] if is_whole else new[name][: len(old[name])]
        if text := _first_difference(old[name], again):
            differences[name] = text
    return MetricComparison(sum(len(old[name]) for name in compared), len(compared), differences, ignored)


def _series(run: StoredRun) -> defaultdict[str, list[tuple[int, Any]]]:
    series = defaultdict(list)
    for row in read_rows(metrics_file(run.log_dir)):
        for name in row.keys() - {STEP, TIMESTAMP}:
            series[name].append((row[STEP], row[name]))
    return defaultdict(list, sorted(series.items()))


def _first_difference(old: list[tuple[int, Any]], new: list[tuple[int, Any]]) -> str | None:
    for (step, value), (new_step, new_value) in zip(old, new, strict=False):
        if step != new_step:
            return f"logged at step {step}, now at step {new_step}"
        if value != new_value and repr(value) != repr(new_value):  # NaN equals nothing
            return f"at step {step}, {value!r:.60} is now {new_value!r:.60}"
    return None if len(old) == len(new) else f"{len(old):,} values, now {len(new):,}"
