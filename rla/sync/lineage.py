"""Which checkpoints a run's history has gone on from."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterable

from rla.checkpoints.listing import Checkpoint
from rla.checkpoints.store import _SERIALS_PER_ATTEMPT
from rla.store.reader import MAX_JSON_BYTES
from rla.store.resumes import RESUMES_FILE
from rla.sync.transports.base import Transport


class Lineage:
    """Tells whether the run with the log directory `log` has gone on from a checkpoint, or has only passed it by.

    A later attempt's checkpoints count as newer, even if it began from nothing or from an earlier one. That alone
    is no reason to delete what it never built on.
    """

    def __init__(self, transport: Transport, log: str) -> None:
        self._transport, self._path = transport, f"{log}/{RESUMES_FILE}"

    def is_superseded(self, old: Checkpoint, by: Iterable[Checkpoint]) -> bool:
        later = [new for new in by if new.name == old.name and new.serial > old.serial]
        if any(_attempt_of(new) == _attempt_of(old) for new in later):
            return True
        if not later:
            return False
        return any(attempt > _attempt_of(old) and step >= old.step for attempt, step in self._resumes)

    @functools.cached_property
    def _resumes(self) -> list[tuple[int, int]]:
        """Each attempt that went on from a checkpoint, with its step. A line that is lost only makes more stay."""
        try:
            lines = self._transport.read_bytes(self._path, 0, MAX_JSON_BYTES).splitlines()
        except FileNotFoundError:
            return []
        resumes = []
        for line in lines:
            with contextlib.suppress(ValueError, KeyError, TypeError, OverflowError, RecursionError):
                fields = json.loads(line)
                resumes.append((int(fields["attempt"]), int(fields["resumed_from"])))
        return resumes


def _attempt_of(checkpoint: Checkpoint) -> int:
    return checkpoint.serial // _SERIALS_PER_ATTEMPT + 1
