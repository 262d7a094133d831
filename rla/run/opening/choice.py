"""Decides which directories a run gets: new ones, a fork's, or those of the run it continues."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any

from rla.errors import ConfigError, RlaError, RunIsLiveError, StorageError
from rla.metrics.history import RECORD_FILE
from rla.metrics.media.files import copy_history
from rla.run.opening import resume_order
from rla.run.opening.attempt import as_finished, continue_run, this_attempt
from rla.run.opening.forking import copy_from_parent, find_checkpoint
from rla.run.opening.identity import Identity
from rla.run.opening.matching import Search
from rla.run.opening.missing_checkpoints import require_checkpoint
from rla.run.opening.trial import TrialRuns
from rla.run.request import ALWAYS, Opening, RunReference, RunRequest
from rla.store import batches, finder, liveness, params
from rla.store.assignment import current_assignment
from rla.store.lease import RunLease, claim_record_date, take_over
from rla.store.manifest import FINISHED, FORMAT_VERSION, Manifest, now, params_at_start
from rla.store.paths import BATCH_FOLDER, LOG, RunPaths, is_imported, run_name, task_folder
from rla.stored import legacy, naming
from rla.stored.run import StoredRun, paths_of
from rla.text import notices


def choose_run(request: RunRequest) -> Opening:
    _check_task(request)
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


def locate(request: RunRequest, reference: RunReference, argument: str) -> RunPaths:
    """The run that a start resumes or forks."""
    paths = find_stored(request, reference, argument)
    if is_imported(paths):
        raise ConfigError(
            f"Cannot {argument} {paths.record_date}: it was imported, without checkpoints. Start a new run."
        )
    if batches.batch_entry(paths):
        raise ConfigError(
            f"Cannot {argument} {paths.record_date} alone: it shares its checkpoints with the other runs of its batch. "
            f"Pass {argument}= to rla.start_many, or take this run's part of what its load_checkpoint returns."
        )
    return paths


def find_stored(request: RunRequest, reference: RunReference, argument: str) -> RunPaths:
    if isinstance(reference, bool):
        or_auto = " or 'auto'" if argument == "resume" else ""
        raise ConfigError(f"{argument} takes a record date{or_auto}, not {reference}.")
    if isinstance(reference, StoredRun):
        paths = paths_of(reference)
    else:
        paths = naming.find_run(request.root, request.task, reference, takes_batch=True)
    if legacy.is_legacy(paths.log):
        raise ConfigError(
            f"Cannot {argument} {paths.record_date}: RLAssistant stored it, without what an exact resume needs. Start "
            "a new run, and take over the checkpoint and history with RLA.ExperimentLoader: see docs/migration.md."
        )
    return paths


def _check_task(request: RunRequest) -> None:
    """A listing looks no deeper than the limit. A task that an earlier version let through can still be resumed."""
    folder, most = task_folder(request.task), finder.MAX_TASK_DEPTH
    if batches.OVER in request.params:
        folder, most = folder.removesuffix(f"/{BATCH_FOLDER}"), most - 1
    if BATCH_FOLDER in folder.split("/")[1:]:
        raise ConfigError(f"Within a task, {BATCH_FOLDER!r} is where rla.start_many keeps its files. Rename the task.")
    if folder.count("/") >= most and not os.path.isdir(request.root / LOG / task_folder(request.task)):
        raise ConfigError(f"A task has at most {most} levels. Choose a shorter name than {folder[:80]!r}.")


def _open(request: RunRequest) -> Opening:
    resume = request.resume or None
    is_auto = request.resume_mode is not None
    order = resume_order.current_order()
    if resume is not None and not is_auto:
        if request.fork is not None:
            raise ConfigError("A run is either resumed by its record date or forked. With fork, use resume='auto'.")
        paths = locate(request, resume, "resume")
        is_meant = order is not None and order.paths == paths and bool(order.arguments)
        return _resume(request, paths, is_meant)
    parent, identity = _identify(request, request.root)
    if order and order.is_for(request, identity):
        del os.environ[resume_order.VARIABLE]
        require_checkpoint(order.paths, request.config)
        return _continue_with_changes(
            request, order.paths, take_over(order.paths.log, notices.warn), identity, bool(order.arguments)
        )
    if not is_auto:
        return _create(request, identity, parent)
    search = Search(request, identity, parent)
    if opened := _resume_best(request, identity, search):
        return opened
    return _create(request, identity, parent)._replace(remark=search.near_miss())


def _open_in_trial(request: RunRequest, trial: TrialRuns) -> Opening:
    """The sweep, not the script, says where runs go and which one is continued."""
    if request.resume and not request.resume_mode:
        notices.warn("resume= is ignored in a sweep or rerun. To go on from a stored run, pass it as fork=.")
    root = Path(trial.assignment.root)
    parent, identity = _identify(request, root)
    if found := trial.take_over(request, identity):
        return continue_run(request, *found, identity, [])
    return _create(request._replace(root=root), identity, parent, trial)


def _identify(request: RunRequest, root: Path) -> tuple[RunPaths | None, Identity]:
    """A fork's parent, and what this start is."""
    parent = locate(request, request.fork, "fork") if request.fork is not None else None
    values = _inherit(StoredRun(parent).params, request) if parent else dict(request.params)
    identity = Identity(request.task, values, root, request.unstored or {})
    _labels(request, identity)  # a wrong name_by is reported by a resume too
    return parent, identity


def _inherit(stored: dict[str, Any], request: RunRequest) -> dict[str, Any]:
    stored = params.mask_stored(stored)
    given = params.flatten(params.to_json(request.params))
    if lacking := [key for key in params.masked_keys(stored) if key not in given]:
        notices.warn(
            f"the stored run has only a mask for {notices.first_of(lacking)}, since secrets are not stored. "
            "If the script needs the value, give it among the parameters."
        )
    return params.overlay(stored, request.params)


def _labels(request: RunRequest, identity: Identity) -> list[tuple[str, Any]]:
    return params.select(params.from_json(identity.stored), request.name_by)


def _create(
    request: RunRequest, identity: Identity, parent_paths: RunPaths | None, trial: TrialRuns | None = None
) -> Opening:
    parent = None
    if parent_paths:
        require_checkpoint(parent_paths, request.config, request.fork_at)
        parent = find_checkpoint(parent_paths, request.fork_at)
    host, labels = liveness.host_name(), _labels(request, identity)
    claim = claim_record_date(request.root, request.task, lambda moment: run_name(moment, host, labels))
    with claim as (paths, hidden):
        manifest: Manifest = {
            "format_version": FORMAT_VERSION,
            "task": request.task,
            "record_date": paths.record_date,
            "params": identity.stored,
            "identity": identity.as_json(),
            "parent": parent and parent.describe(identity.stored),
            "start": now(),
            "has_checkpoint": parent is not None,
            **this_attempt(1),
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
        lease = RunLease(paths.log, manifest)
        lease.begin(manifest, hidden)
    return Opening(paths, lease, identity.values, paths.log, request.config.views, has_history=parent is not None)


def _resume_best(request: RunRequest, identity: Identity, search: Search) -> Opening | None:
    for found in search.matches():
        require_checkpoint(found.paths, request.config)
        if found.is_finished and not found.changed:
            return as_finished(request, found.paths)
        try:
            lease = take_over(found.paths.log, notices.warn)
        except RunIsLiveError:
            continue
        if lease.manifest["status"] != FINISHED or identity.differences(lease.manifest):
            return _continue_with_changes(request, found.paths, lease, identity, is_meant=True)
        lease.release()  # it has finished since the search
        if request.resume_mode == ALWAYS:
            return as_finished(request, found.paths)
    return None


def _resume(request: RunRequest, paths: RunPaths, is_meant: bool) -> Opening:
    """What the script does not give is as it was."""
    require_checkpoint(paths, request.config)
    lease = take_over(paths.log, notices.warn)
    with lease.released_on_error():
        values = _inherit(params.from_json(params_at_start(lease.manifest)), request)
        identity = Identity(request.task, values, paths.root, request.unstored or {})
        given = params.flatten(params.from_json(params.to_json(request.params)))
        changed = [key for key in identity.differences(lease.manifest) if params.overlaps(key, given)]
    return _continue_with_changes(request, paths, lease, identity, is_meant, changed)


def _continue_with_changes(
    request: RunRequest,
    paths: RunPaths,
    lease: RunLease,
    identity: Identity,
    is_meant: bool,
    changed: list[str] | None = None,
) -> Opening:
    stored = lease.manifest
    if changed is None:
        changed = identity.differences(stored)
    opened = continue_run(request, paths, lease, identity, changed)
    unexpected = [] if is_meant else [key for key in changed if not request.is_free_to_change(key)]
    if unexpected:
        notices.warn(
            f"the run continues with other values for: {', '.join(unexpected)}. To keep it as it was, fork it instead."
        )
    elif changed:
        remark = f"the run goes on with a change: {identity.describe(stored, changed)}."
        return opened._replace(remark=notices.printable(remark))
    return opened
