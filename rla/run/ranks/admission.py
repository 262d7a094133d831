"""Rank 0's side of finding each other: it answers each rank that asks to join a run.

A rank belongs to the run only once it has written into the folder that the answer names. That folder is new, so
nothing that a killed job left behind can pass for a member.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from pathlib import Path

from rla.run.ranks import exchange
from rla.run.ranks.exchange import Message
from rla.run.ranks.intent import differences, is_same_run
from rla.run.ranks.launch import Launch
from rla.store import liveness

REQUEST, ANSWER = ".request", ".answer"
#: In a job's folder: rank 0 has had a run that it did not share.
ALONE_FILE = "alone"

#: This process's doors, the oldest first.
_open: list[Door] = []


def root_notice(launch: Launch) -> Path:
    """Where ranks on rank 0's machine find its data root."""
    return Path(tempfile.gettempdir(), f"rla-ranks-{launch.job}.json")


class Door:
    def __init__(self, folder: Path, launch: Launch, intent: Message, root: Path) -> None:
        #: By rank, when it was last invited.
        self.invited: dict[int, float] = {}
        self.members: set[int] = set()
        self._folder, self._launch, self._intent = folder, launch, intent
        with contextlib.suppress(OSError):
            exchange.post(root_notice(launch), {"root": str(root), "process": liveness.this_process()})
        _open.append(self)

    def answer_requests(self) -> None:
        job = self._folder.parent
        for name in exchange.names_in(job):
            if not name.endswith(REQUEST) or not (request := exchange.fetch(job / name)):
                continue
            if liveness.process_is_alive(request) is False:
                exchange.discard(job / name)
                continue
            free = [door for door in _open if door._folder.parent == job and door._has_room(request)]
            suitable = [door for door in free if is_same_run(door._intent, request)]
            if (suitable or free)[:1] != [self]:
                continue
            answer = {
                "folder": self._folder.name,
                "joins": bool(suitable),
                "differs": differences(self._intent, request),
            }
            if suitable:
                self.invited[request["rank"]] = time.monotonic()
            exchange.post(job / (name.removesuffix(REQUEST) + ANSWER), answer)
            exchange.discard(job / name)

    def mark_alone(self, failure: str | None = None) -> None:
        """Ranks that come after this run's end then soon learn that they are on their own, or that the job failed."""
        if self._launch.is_unique:
            with contextlib.suppress(OSError):
                note = self._intent | {"folder": self._folder.name, "failure": failure}
                exchange.post(self._folder.parent / ALONE_FILE, note)

    def close(self) -> None:
        _open.remove(self)
        if not _open:
            with contextlib.suppress(OSError):
                root_notice(self._launch).unlink()

    def _has_room(self, request: Message) -> bool:
        """A member that asks again is ahead, and means rank 0's next run."""
        return request["rank"] not in self.members and self._folder.name not in request["joined"]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)
