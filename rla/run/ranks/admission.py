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
from rla.run.ranks.launch import TOGETHER, Launch, process_group
from rla.run.request import RunRequest
from rla.store import liveness, params

REQUEST, ANSWER = ".request", ".answer"
#: In a job's folder: rank 0 has had a run that it did not share.
ALONE_FILE = "alone"

_RANK_KEYS = {"rank", "local_rank", "global_rank", "node_rank", "group_rank", "process_index", "local_process_index"}
_DEVICE_KEYS = {"device", "device_id", "gpu", "gpu_id"}

#: This process's doors, the oldest first.
_open: list[Door] = []


def describe(request: RunRequest, launch: Launch, mode: str) -> Message:
    """What decides whether two ranks mean the same run."""
    own_numbers = (launch.rank, launch.local_rank)

    def says_where(key: str, value: object) -> bool:
        # A `rank` that is some other number is a hyper-parameter, such as LoRA's.
        name = key.rpartition(".")[2].lower()
        return name in _DEVICE_KEYS or (name in _RANK_KEYS and (name != "rank" or value in own_numbers))

    flat = params.flatten(params.to_json(request.params))
    return {
        "task": request.task,
        "params": {key: params.canonical(value) for key, value in flat.items() if not says_where(key, value)},
        "insists": mode == TOGETHER,
        "has_group": process_group() == (launch.rank, launch.size),
    }


def root_notice(launch: Launch) -> Path:
    """Where ranks on rank 0's machine find its data root."""
    return Path(tempfile.gettempdir(), f"rla-ranks-{launch.job}.json")


class Door:
    def __init__(self, folder: Path, launch: Launch, description: Message, root: Path) -> None:
        #: By rank, when it was last invited.
        self.invited: dict[int, float] = {}
        self.members: set[int] = set()
        self._folder, self._launch, self._description = folder, launch, description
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
            if next((door for door in free if door._suits(request)), free[0] if free else None) is not self:
                continue
            answer = {"folder": self._folder.name, "joins": self._suits(request), "differs": self._differences(request)}
            if answer["joins"]:
                self.invited[request["rank"]] = time.monotonic()
            exchange.post(job / (name.removesuffix(REQUEST) + ANSWER), answer)
            exchange.discard(job / name)

    def mark_alone(self) -> None:
        """Ranks that come after this run's end then need not wait long to learn that they are on their own."""
        if self._launch.is_unique:
            with contextlib.suppress(OSError):
                (self._folder.parent / ALONE_FILE).touch()

    def close(self) -> None:
        _open.remove(self)
        if not _open:
            with contextlib.suppress(OSError):
                root_notice(self._launch).unlink()

    def _has_room(self, request: Message) -> bool:
        """A member that asks again is ahead, and means rank 0's next run."""
        return request["rank"] not in self.members and self._folder.name not in request["joined"]

    def _suits(self, request: Message) -> bool:
        own = self._description
        if own["insists"] or request["insists"]:
            return True
        # Ranks of one process group train one model, whatever seed each was given.
        is_one_group = own["has_group"] or request["has_group"]
        return own["task"] == request["task"] and (is_one_group or not self._differences(request))

    def _differences(self, request: Message) -> list[str]:
        own, other = self._description["params"], request["params"]
        task = ["the task"] if self._description["task"] != request["task"] else []
        return task + [key for key in own | other if own.get(key) != other.get(key)]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)
