"""Decides which directories a run gets: new ones, a fork's, or those of the run it continues."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rla.errors import ConfigError, RlaError, RunIsLiveError, StorageError
from rla.metrics.history import RECORD_FILE
from rla.metrics.media.files import copy_history
from rla.run.origins import resume_order
from rla.run.origins.attempt import Claim, Opened, this_attempt
from rla.run.origins.forking import copy_from_parent, find_checkpoint
from rla.run.origins.identity import Identity
from rla.run.origins.matching import Search
from rla.run.origins.missing_checkpoints import HAS_CHECKPOINT, require_checkpoint
from rla.run.origins.trial_runs import TrialRuns
from rla.run.request import AUTO, RunReference, RunRequest
from rla.store import finder, liveness, params
from rla.store.assignment import current_assignment
from rla.store.claim import claim_record_date
from rla.store.manifest import (
    FINISHED,
    FORMAT_VERSION,
    MANIFEST_FILE,
    Manifest,
    now,
    params_at_start,
    write_json,
)
from rla.store.paths import LOG, RunPaths, run_name, task_folder
from rla.stored import legacy
from rla.stored.run import StoredRun, paths_of
from rla.text import notices


def open_run(request: RunRequest) -> Opened:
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


def is_automatic(resume: object) -> bool:
    return isinstance(resume, str) and resume.strip().lower() == AUTO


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


def _check_task(request: RunRequest) -> None:
    """A listing looks no deeper than the limit. A task that an earlier version let through can still be resumed."""
    folder, most = task_folder(request.task), finder.MAX_TASK_DEPTH
    if folder.count("/") >= most and not os.path.isdir(request.root / LOG / folder):
        raise ConfigError(f"A task has at most {most} levels. Choose a shorter name than {folder[:80]!r}.")


def _open(request: RunRequest) -> Opened:
    resume = request.resume or None
    is_auto = is_automatic(resume)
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
        return _continue_with_changes(request, Claim.take(order.paths), identity, bool(order.arguments))
    if not is_auto:
        return _create(request, identity, parent)
    search = Search(request, identity, parent)
    if opened := _resume_best(request, identity, search):
        return opened
    return _create(request, identity, parent)._replace(remark=search.near_miss())


def _open_in_trial(request: RunRequest, trial: TrialRuns) -> Opened:
    """The sweep, not the script, says where runs go and which one is continued."""
    if request.resume and not is_automatic(request.resume):
        notices.warn("resume= is ignored in a sweep or rerun. To go on from a stored run, pass it as fork=.")
    root = Path(trial.assignment.root)
    parent, identity = _identify(request, root)
    if claim := trial.take_over(request, identity):
        return claim.begin(identity, [], request.is_singleton)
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
) -> Opened:
    parent = None
    if parent_paths:
        require_checkpoint(parent_paths, request.config, request.fork_at)
        parent = find_checkpoint(parent_paths, request.fork_at)
    host, labels = liveness.host_name(), _labels(request, identity)
    with claim_record_date(request.root, request.task, lambda moment: run_name(moment, host, labels)) as (
        paths,
        hidden,
    ):
        manifest: Manifest = {
            "format_version": FORMAT_VERSION,
            "task": request.task,
            "record_date": paths.record_date,
            "params": identity.stored,
            "identity": identity.as_json(),
            "parent": parent and parent.describe(identity.stored),
            "start": now(),
            HAS_CHECKPOINT: parent is not None,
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
        write_json(hidden / MANIFEST_FILE, manifest, durable=True)
    return Opened(paths, manifest, identity.values, has_history=parent is not None)


def _resume_best(request: RunRequest, identity: Identity, search: Search) -> Opened | None:
    for found in search.matches():
        require_checkpoint(found.paths, request.config)
        try:
            claim = Claim.take(found.paths)
        except RunIsLiveError:
            continue
        if claim.manifest["status"] == FINISHED and not identity.differences(claim.manifest):
            claim.give_back()  # it has finished since the search
            continue
        return _continue_with_changes(request, claim, identity, is_meant=True)
    return None


def _resume(request: RunRequest, paths: RunPaths, is_meant: bool) -> Opened:
    """What the script does not give is as it was."""
    require_checkpoint(paths, request.config)
    claim = Claim.take(paths)
    with claim.given_back_on_error():
        values = _inherit(params.from_json(params_at_start(claim.manifest)), request)
        identity = Identity(request.task, values, paths.root, request.unstored or {})
        given = params.flatten(params.from_json(params.to_json(request.params)))
        changed = [key for key in identity.differences(claim.manifest) if _overlaps(key, given)]
    return _continue_with_changes(request, claim, identity, is_meant, changed)


def _continue_with_changes(
    request: RunRequest, claim: Claim, identity: Identity, is_meant: bool, changed: list[str] | None = None
) -> Opened:
    changed = identity.differences(claim.manifest) if changed is None else changed
    opened = claim.begin(identity, changed, request.is_singleton)
    unexpected = [] if is_meant else [key for key in changed if not request.is_free_to_change(key)]
    if unexpected:
        notices.warn(
            f"the run continues with other values for: {', '.join(unexpected)}. To keep it as it was, fork it instead."
        )
    elif changed:
        remark = f"the run goes on with a change: {identity.describe(claim.manifest, changed)}."
        return opened._replace(remark=notices.printable(remark))
    return opened


def _overlaps(key: str, others: Iterable[str]) -> bool:
    return any(params.is_within(key, other) or params.is_within(other, key) for other in others)
