"""Decides which directories a run gets: new ones, a fork's, or those of the run it continues."""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from rla import notices
from rla.analysis import legacy
from rla.analysis.stored import StoredRun, paths_of
from rla.errors import ConfigError, RlaError, RunIsLiveError, StorageError
from rla.metrics.history import RECORD_FILE
from rla.metrics.media.files import copy_history
from rla.run.origins.forking import Parent, copy_from_parent, find_checkpoint
from rla.run.origins.trial_runs import TrialRuns
from rla.run.request import AUTO, RunReference, RunRequest
from rla.snapshot.environment import describe_environment
from rla.store import finder, liveness, params, takeover
from rla.store.assignment import current_assignment
from rla.store.claim import claim_record_date
from rla.store.manifest import (
    CRASHED,
    FINISHED,
    FORMAT_VERSION,
    MANIFEST_FILE,
    RUNNING,
    Manifest,
    now,
    params_at_start,
    read_manifest,
    write_json,
)
from rla.store.names import run_name, task_folder
from rla.store.paths import RunPaths
from rla.version import VERSION

_PER_ATTEMPT = (
    "attempt",
    "attempt_start",
    "end",
    "heartbeat",
    "status",
    "traceback",
    "host",
    "command",
    "python",
    "git",
    "source",
)


class Opened(NamedTuple):
    paths: RunPaths
    manifest: Manifest
    params: dict[str, Any]
    #: The directories may already hold rows and checkpoints.
    has_history: bool


def open_run(request: RunRequest) -> Opened:
    task_folder(request.task)
    root = request.root
    try:
        if assignment := current_assignment():
            root = Path(assignment.root)
            return _open_in_trial(request, TrialRuns(assignment))
        return _open(request)
    except RlaError:
        raise
    except OSError as error:
        raise StorageError(
            f"Cannot start a run under {root} ({error}). Choose a data root that is a writable folder with free space."
        ) from error


def _open(request: RunRequest) -> Opened:
    resume = request.resume or None
    is_auto = is_automatic(resume)
    if resume is not None and not is_auto:
        if request.fork is not None:
            raise ConfigError("A run is either resumed by its record date or forked. With fork, use resume='auto'.")
        return _resume(request, locate(request, resume, "resume"))
    parent_paths, values, stored = _parameters(request)
    labels = params.select(params.from_json(stored), request.name_by)
    if is_auto and (opened := _resume_newest(request, values, stored, parent_paths)):
        return opened
    parent = find_checkpoint(parent_paths, request.fork_at) if parent_paths else None
    return _create(request, values, stored, labels, parent)


def _open_in_trial(request: RunRequest, trial: TrialRuns) -> Opened:
    """The sweep, not the script, says where runs go and which one is continued."""
    if request.resume and not is_automatic(request.resume):
        notices.warn("resume= is ignored in a sweep or rerun. To go on from a stored run, pass it as fork=.")
    parent_paths, values, stored = _parameters(request)
    labels = params.select(params.from_json(stored), request.name_by)
    if found := trial.take_over(request.task, stored):
        return _begin_attempt(*found, values)
    parent = find_checkpoint(parent_paths, request.fork_at) if parent_paths else None
    return _create(request._replace(root=Path(trial.assignment.root)), values, stored, labels, parent, trial)


def is_automatic(resume: object) -> bool:
    return isinstance(resume, str) and resume.strip().lower() == AUTO


def _parameters(request: RunRequest) -> tuple[RunPaths | None, dict[str, Any], dict[str, Any]]:
    """A fork's parent, and the run's parameters as given and as stored."""
    parent_paths = locate(request, request.fork, "fork") if request.fork is not None else None
    values = dict(request.params)
    if parent_paths:
        values = params.overlay(StoredRun(parent_paths).params, values)
    return parent_paths, values, params.to_json(values)


def locate(request: RunRequest, reference: RunReference, argument: str) -> RunPaths:
    if isinstance(reference, bool):
        or_auto = " or 'auto'" if argument == "resume" else ""
        raise ConfigError(f"{argument} takes a record date{or_auto}, not {reference}.")
    if isinstance(reference, StoredRun):
        paths = paths_of(reference)
    else:
        paths = finder.find_run(request.root, request.task, reference)
    if legacy.is_legacy(paths.log):
        raise ConfigError(
            f"Cannot {argument} {paths.record_date}: RLAssistant stored it, without what an exact resume needs. Start "
            "a new run, and take over the checkpoint and history with RLA.ExperimentLoader: see docs/migration.md."
        )
    return paths


def _create(
    request: RunRequest,
    values: dict[str, Any],
    stored: dict[str, Any],
    labels: list[tuple[str, Any]],
    parent: Parent | None,
    trial: TrialRuns | None = None,
) -> Opened:
    host = liveness.host_name()
    with claim_record_date(request.root, request.task, lambda moment: run_name(moment, host, labels)) as (
        paths,
        hidden,
    ):
        manifest: Manifest = {
            "format_version": FORMAT_VERSION,
            "task": request.task,
            "record_date": paths.record_date,
            "params": stored,
            "param_attributes": params.hidden_attributes(values),
            "parent": parent and parent.describe(stored),
            "start": now(),
            **_this_attempt(1),
        }
        if trial:
            manifest |= trial.assignment.labels
            trial.link(paths)  # before the run appears, so that no kill can leave it without its trial
        if parent:
            try:
                copy_from_parent(parent, hidden, paths.checkpoint)
                copy_history(hidden / RECORD_FILE, parent.paths.directory("results"), paths.directory("results"))
            except BaseException:
                shutil.rmtree(paths.checkpoint, ignore_errors=True)
                raise
        write_json(hidden / MANIFEST_FILE, manifest, durable=True)
    return Opened(paths, manifest, values, has_history=parent is not None)


def _resume_newest(
    request: RunRequest, values: dict[str, Any], stored: dict[str, Any], parent: RunPaths | None
) -> Opened | None:
    for paths in reversed(finder.list_runs(request.root, request.task)):
        try:
            manifest = read_manifest(paths.log)
        except FileNotFoundError:
            continue
        except StorageError as error:
            notices.warn(f"a run cannot be considered for resuming. {error}")
            continue
        origin = manifest.get("parent") or {}
        if (
            manifest["status"] == FINISHED
            or "sweep" in manifest  # its sweep continues it
            or params.differences(params_at_start(manifest), stored)
            or params.differences(manifest.get("param_attributes", {}), params.hidden_attributes(values))
            or origin.get("record_date") != (parent and parent.record_date)
            or (parent and isinstance(request.fork_at, int) and origin["step"] != request.fork_at)
        ):
            continue
        with contextlib.suppress(RunIsLiveError):
            attempt, manifest = takeover.take_over(paths.log, notices.warn)
            if manifest["status"] != FINISHED:
                return _begin_attempt(paths, attempt, manifest, values)
            takeover.give_back(paths.log, attempt)
    return None


def _resume(request: RunRequest, paths: RunPaths) -> Opened:
    given = params.to_json(request.params)
    attempt, manifest = takeover.take_over(paths.log, notices.warn)
    at_start = params_at_start(manifest)
    values = params.overlay(params.from_json(at_start), request.params)
    if changed := [key for key in params.differences(at_start, given) if key in params.flatten(given)]:
        notices.warn(
            f"the run continues with other values for: {', '.join(changed)}. To keep it as it was, fork it instead."
        )
        manifest = {key: value for key, value in manifest.items() if key != "params_at_start"}
        return _begin_attempt(paths, attempt, manifest, values, new_params=params.to_json(values))
    return _begin_attempt(paths, attempt, manifest, values)


def _begin_attempt(
    paths: RunPaths,
    attempt: int,
    manifest: Manifest,
    values: dict[str, Any],
    new_params: dict[str, Any] | None = None,
) -> Opened:
    earlier = {key: manifest.get(key) for key in _PER_ATTEMPT}
    if earlier["status"] == RUNNING:
        earlier["status"] = CRASHED
    current = _this_attempt(attempt) | ({"params": new_params} if new_params else {})
    earlier |= {
        key: manifest.get(key) for key in ("params", "packages") if key in current and current[key] != manifest.get(key)
    }
    if "params_at_start" in manifest:
        # What the script changed later, it may not get to change again.
        at_start, latest = manifest["params_at_start"], manifest["params"]
        values = values | params.from_json(
            {key: value for key, value in latest.items() if key not in at_start or at_start[key] != value}
        )
    manifest = manifest | current | {"earlier_attempts": [*manifest.get("earlier_attempts", []), earlier]}
    try:
        write_json(paths.log / MANIFEST_FILE, manifest, durable=True)
    except BaseException:
        with contextlib.suppress(OSError):
            takeover.give_back(paths.log, attempt)
        raise
    return Opened(paths, manifest, values, has_history=True)


def _this_attempt(attempt: int) -> Manifest:
    moment = now()
    return {
        "status": RUNNING,
        "end": None,
        "traceback": None,
        "heartbeat": moment,
        "attempt": attempt,
        "attempt_start": moment,
        "host": liveness.host_name(),
        "process": liveness.this_process(),
        "rla": VERSION,
        **describe_environment(),
    }
