"""Writes the manifest with which a start begins, or continues a stored run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from rla.run.origins.identity import Identity
from rla.snapshot.environment import describe_environment
from rla.store import liveness, params, takeover
from rla.store.manifest import CRASHED, MANIFEST_FILE, RUNNING, Manifest, now, write_json
from rla.store.paths import RunPaths
from rla.text import notices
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


class Opened(NamedTuple):
    paths: RunPaths
    manifest: Manifest
    params: dict[str, Any]
    #: The directories may already hold rows and checkpoints.
    has_history: bool
    #: For the log, once it is open.
    remark: str | None = None


class Claim(NamedTuple):
    """A stored run that this process has taken over."""

    paths: RunPaths
    attempt: int
    #: As the last writer left it.
    manifest: Manifest

    @staticmethod
    def take(paths: RunPaths) -> Claim:
        return Claim(paths, *takeover.take_over(paths.log, notices.warn))

    def give_back(self) -> None:
        takeover.give_back(self.paths.log, self.attempt)

    @contextlib.contextmanager
    def given_back_on_error(self) -> Iterator[None]:
        """Or the run would count as live for as long as this process is."""
        try:
            yield
        except BaseException:
            with contextlib.suppress(OSError):
                self.give_back()
            raise

    def begin(self, identity: Identity, changed: list[str], is_singleton: bool) -> Opened:
        """`changed` are the parameters for which this start gives other values."""
        with self.given_back_on_error():
            manifest = mask_manifest(self.manifest)
            values = identity.values | _set_after_start(manifest, changed, is_singleton)
            earlier = {key: manifest.get(key) for key in _PER_ATTEMPT}
            if earlier["status"] == RUNNING:
                earlier["status"] = CRASHED
            current = this_attempt(self.attempt) | identity.continued(manifest, changed)
            earlier |= {key: manifest.get(key) for key in ("params", "packages") if current[key] != manifest.get(key)}
            manifest = manifest | current | {"earlier_attempts": [*manifest.get("earlier_attempts", []), earlier]}
            manifest.pop("pruned", None)
            write_json(self.paths.log / MANIFEST_FILE, manifest, durable=True)
        return Opened(self.paths, manifest, values, has_history=True)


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


def _set_after_start(manifest: Manifest, changed: list[str], is_singleton: bool) -> dict[str, Any]:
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
