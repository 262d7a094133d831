"""The ways to open a stored run, and the manifest with which an attempt begins."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rla.errors import ConfigError
from rla.run.opening.identity import Identity
from rla.run.request import Opening, RunRequest
from rla.snapshot.environment import describe_environment
from rla.store import liveness, params
from rla.store.atomic import make_folder
from rla.store.batches import OVER
from rla.store.lease import RunLease
from rla.store.manifest import CRASHED, RUNNING, Manifest, now, params_at_start, read_manifest
from rla.store.paths import RunPaths, rank_folder
from rla.text.redaction.values import mask_manifest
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


def as_guest(request: RunRequest, paths: RunPaths, rank: int) -> Opening:
    """For a live run whose manifest, archive and views are another process's to write."""
    lease = RunLease(paths.log, read_manifest(paths.log), is_owner=False)
    values = params.overlay(params.from_json(lease.manifest["params"]), request.params)
    make_folder(paths.log / rank_folder(rank))
    return Opening(paths, lease, values, paths.log / rank_folder(rank), {"log"} & set(request.config.views), rank=rank)


def as_finished(request: RunRequest, paths: RunPaths, rank: int = 0) -> Opening:
    """Without a claim, so that a kill on the way leaves the run finished."""
    import tempfile

    lease = RunLease(paths.log, read_manifest(paths.log), is_owner=False)
    values = params.overlay(params.from_json(params_at_start(lease.manifest)), request.params)
    values |= set_after_start(lease.manifest, [], request.is_singleton)
    scratch = Path(tempfile.mkdtemp(prefix="rla-finished-"))
    views = set() if rank else {"stdout"} & set(request.config.views)
    return Opening(paths, lease, values, scratch, views, rank=rank, is_finished=True)


def continue_run(
    request: RunRequest, paths: RunPaths, lease: RunLease, identity: Identity, changed: list[str]
) -> Opening:
    """`changed` are the parameters for which this start gives other values."""
    with lease.released_on_error():
        manifest = mask_manifest(lease.manifest)
        _refuse_other_members(identity, manifest)
        values = identity.values | set_after_start(manifest, changed, request.is_singleton)
        earlier: Any = {key: manifest.get(key) for key in _PER_ATTEMPT}
        declared = manifest.pop("declared_status", None)
        if earlier["status"] == RUNNING:
            earlier["status"] = declared or CRASHED
        current = this_attempt(lease.number) | identity.continued(manifest, changed)
        earlier |= {key: manifest.get(key) for key in ("params", "packages") if current.get(key) != manifest.get(key)}
        manifest = manifest | current | {"earlier_attempts": [*manifest.get("earlier_attempts", []), earlier]}
        manifest.pop("pruned", None)
        lease.begin(manifest)
    return Opening(paths, lease, values, paths.log, request.config.views)


def _refuse_other_members(identity: Identity, manifest: Manifest) -> None:
    """Each slice of a batch's state would go on under the parameters of another."""
    if OVER in identity.stored and OVER in identity.differences(manifest):
        raise ConfigError(
            f"The batch {manifest.get('record_date')} cannot go on with other runs: "
            f"{identity.describe(manifest, [OVER])}. Put over back as it was, or fork the batch."
        )


def this_attempt(attempt: int) -> Manifest:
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


def set_after_start(manifest: Manifest, changed: list[str], is_singleton: bool) -> dict[str, Any]:
    """What the script set later, it may not get to set again.

    `rla.start` leaves the given values alone: its set-up runs again, and `run.params["lr"] /= 2` must not add up.
    """
    at_start = manifest.get("params_at_start")
    if at_start is None:
        return {}
    later = {}
    for key, value in manifest["params"].items():
        if any(params.is_within(name, key) for name in changed):
            continue
        if key not in at_start or (is_singleton and at_start[key] != value and not params.masked_keys({key: value})):
            later[key] = value
    restored: dict[str, Any] = params.from_json(later)
    return restored
