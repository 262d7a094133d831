"""How ranks find each other: each asks rank 0 for its run, and joins it if they mean the same.

A rank belongs to the run only once it has written into the folder that the answer names. That folder is new, so
nothing that a killed job left behind can pass for a member.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rla.distributed import exchange
from rla.distributed.addresses import leads_here
from rla.distributed.exchange import EXCHANGE_DIR, VARIABLE, AloneNote, Answer, Intent, Request, Timeouts, polls
from rla.distributed.launch import TOGETHER, Launch, process_group
from rla.errors import DamagedError, RankError
from rla.runtime import process
from rla.store import finder, liveness, params, reader
from rla.store.atomic import unique_token
from rla.store.manifest import FINISHED, read_manifest
from rla.text import notices

_RANK_KEYS = {"rank", "local_rank", "global_rank", "node_rank", "group_rank", "process_index", "local_process_index"}
_DEVICE_KEYS = {"device", "device_id", "gpu", "gpu_id"}


class Wanted(NamedTuple):
    """The run that this rank's script asks for."""

    root: Path
    task: str
    params: Mapping[str, Any]
    #: What it gives as `resume` and `fork`.
    origins: tuple[object, object]
    may_resume: bool
    is_free_to_change: Callable[[str], bool]
    #: A script for other libraries may log on any one rank, and not on rank 0.
    may_be_alone: bool = False


def describe(wanted: Wanted, launch: Launch, mode: str) -> Intent:
    return {
        "task": wanted.task,
        "params": _comparable(params.to_json(wanted.params), (launch.rank, launch.local_rank)),
        "origin": [str(getattr(origin, "record_date", origin or "auto")) for origin in wanted.origins],
        "insists": mode == TOGETHER,
        "has_group": process_group() == (launch.rank, launch.size),
    }


def is_same_run(one: Intent, other: Intent) -> bool:
    if one["insists"] or other["insists"]:
        return True
    # Ranks of one process group train one model, whatever seed each was given.
    is_one_group = one["has_group"] or other["has_group"]
    return one["task"] == other["task"] and (is_one_group or not differences(one, other))


def differences(one: Intent, other: Intent) -> list[str]:
    found = []
    if one["task"] != other["task"]:
        found.append("the task")
    if one["origin"] != other["origin"]:
        found.append("the run to resume or fork")
    keys = one["params"] | other["params"]
    return found + [key for key in keys if one["params"].get(key) != other["params"].get(key)]


def would_resume_shared_run(wanted: Wanted, intent: Intent) -> bool:
    """Alone, a rank would go on as rank 0 of that run, and its next checkpoints would drop the others' state."""

    def fixed(values: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if not wanted.is_free_to_change(key)}

    for paths in finder.list_runs(wanted.root, wanted.task) if wanted.may_resume else ():
        with contextlib.suppress(FileNotFoundError, DamagedError, reader.PrivateError):
            manifest = read_manifest(paths.log)
            stored = _comparable(manifest.get("params_at_start") or manifest["params"], (0,))
            is_open_to_auto = manifest["status"] != FINISHED and fixed(stored) == fixed(intent["params"])
            if manifest.get("ranks", 1) > 1 and (is_open_to_auto or paths.record_date == intent["origin"][0]):
                return True
    return False


def _comparable(values: Mapping[str, Any], own_numbers: tuple[int, ...]) -> dict[str, Any]:
    """Without what only says where a rank runs."""

    def says_where(key: str, value: object) -> bool:
        # A `rank` that is some other number is a hyper-parameter, such as LoRA's.
        name = key.rpartition(".")[2].lower()
        return name in _DEVICE_KEYS or (name in _RANK_KEYS and (name != "rank" or value in own_numbers))

    return {key: params.canonical(value) for key, value in params.flatten(values).items() if not says_where(key, value)}


REQUEST, ANSWER = ".request", ".answer"
#: In a job's folder: rank 0 has had a run that it did not share.
ALONE_FILE = "alone"


class AddressedRequest(Request):
    """Jobs on different machines may have one name, so a request says which rank 0 it is for."""

    master: str
    host: str


#: This process's servers, the oldest first.
_open: list[JoinServer] = []


def root_notice(launch: Launch) -> Path:
    """Where ranks on rank 0's machine find its data root."""
    return Path(tempfile.gettempdir(), f"rla-ranks-{launch.job}.json")


class JoinServer:
    """Rank 0's side: it answers each rank that asks to join."""

    def __init__(self, folder: Path, launch: Launch, intent: Intent, root: Path) -> None:
        #: By rank, when it was last invited.
        self.invited: dict[int, float] = {}
        self.members: set[int] = set()
        self._folder, self._launch, self._intent = folder, launch, intent
        with contextlib.suppress(OSError):
            notice = {"root": str(root), "process": liveness.this_process(), "master": launch.master}
            exchange.post(root_notice(launch), notice)
        _open.append(self)

    def answer_requests(self) -> None:
        job = self._folder.parent
        for name in exchange.names_in(job):
            if not name.endswith(REQUEST) or not (request := exchange.fetch(job / name)):
                continue
            if liveness.process_is_alive(request) is False:
                exchange.discard(job / name)
                continue
            if not leads_here(request.get("master", ""), request.get("host", ""), self._launch.master):
                continue
            free = [server for server in _open if server._folder.parent == job and server._has_room(request)]
            suitable = [server for server in free if is_same_run(server._intent, request)]
            if (suitable or free)[:1] != [self]:
                continue
            answer: Answer = {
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
                note: AloneNote = {**self._intent, "folder": self._folder.name, "failure": failure}
                exchange.post(self._folder.parent / ALONE_FILE, note)

    def close(self) -> None:
        _open.remove(self)
        if not _open:
            with contextlib.suppress(OSError):
                root_notice(self._launch).unlink()

    def _has_room(self, request: Request) -> bool:
        """A member that asks again is ahead, and means rank 0's next run."""
        return request["rank"] not in self.members and self._folder.name not in request["joined"]


process.after_fork(_open.clear)


# Rank 0 may have caught its failure, and be starting the run again.
_SECONDS_FOR_RETRY = 2.0


class Outcome(NamedTuple):
    #: Where the run's ranks talk. None for a rank that gets a run of its own.
    folder: Path | None
    remark: str = ""
    is_surprising: bool = False


#: The folders of the runs that this process has joined, and the jobs in which it has gone its own way.
_joined: list[str] = []
_apart: set[str] = set()


class JoinRequest:
    """The other ranks' side."""

    def __init__(self, wanted: Wanted, launch: Launch, intent: Intent, timeouts: Timeouts) -> None:
        self._wanted = wanted
        self._launch = launch
        self._intent = intent
        self._timeouts = timeouts
        self._job = wanted.root / EXCHANGE_DIR / launch.job
        self._name = f"{launch.rank}-{unique_token()}"
        self._is_bound: bool = intent["insists"] or intent["has_group"]

    def submit(self) -> Outcome:
        job, launch = self._job, self._launch
        if launch.job in _apart and not self._is_bound:
            # Independent ranks each go through their own runs, at their own pace.
            return self._alone("it had one before.")
        message: AddressedRequest = {
            **self._intent,
            "rank": launch.rank,
            "process": liveness.this_process(),
            "joined": _joined[-20:],
            "master": launch.master,
            "host": liveness.host_name(),
        }
        try:
            exchange.post_in_new_folder(job / (self._name + REQUEST), message)
            outcome = self._await_answer()
        finally:
            exchange.discard(job / (self._name + REQUEST))
            exchange.discard(job / (self._name + ANSWER))
            exchange.remove_if_empty(job)
        if outcome.folder:
            _joined.append(outcome.folder.name)
        else:
            _apart.add(launch.job)
        return outcome

    def _await_answer(self) -> Outcome:
        limit, warn_once = self._limit(), notices.WarnOnce(notices.warn)
        for waited in polls(0.2):
            names = exchange.names_in(self._job)
            if outcome := self._read_answer(names) or self._compare_roots():
                return outcome
            note = exchange.fetch(self._job / ALONE_FILE) if ALONE_FILE in names else None
            if note and waited > min(_SECONDS_FOR_RETRY, self._timeouts.maybe):
                self._raise_if_it_failed(note)
            if waited > (self._timeouts.maybe if note and not self._is_bound else limit):
                break
            if waited > self._timeouts.silent:
                warn_once(
                    None,
                    f"rank {self._launch.rank} is waiting up to {limit:.0f} s for rank 0 to start the run. "
                    "If this process is on its own, set RLA_RANKS=separate.",
                )
        # Rank 0 may have answered in a file that could not be read. That must not lead to a second run.
        if self._name + ANSWER in reader.names(self._job):
            reader.read_bytes(self._job / (self._name + ANSWER))
        silence = (
            f"heard nothing from rank 0 in {waited:.0f} s. To share a run, rank 0 must start it too, and "
            f"{self._wanted.root} must be on a file system that all their machines share. For independent runs, pass "
            f"ranks='separate'. To wait longer, raise {VARIABLE}."
        )
        if self._launch.master and not self._launch.is_unique:
            silence += f" If rank 0 does not know {self._launch.master} as its address, give it that MASTER_ADDR too."
        if self._intent["insists"] or would_resume_shared_run(self._wanted, self._intent):
            raise RankError(f"Rank {self._launch.rank} of {self._launch.size} {silence}")
        return self._alone(f"it {silence}", is_surprising=True)

    def _limit(self) -> float:
        """The surer it is that rank 0 will come, the longer."""
        timeouts, launcher = self._timeouts, self._launch.launcher
        if self._wanted.may_be_alone and not self._is_bound:
            return timeouts.maybe
        if self._is_bound:
            return timeouts.known if _joined else timeouts.needed
        if _joined or launcher == "torchrun":
            return timeouts.needed
        return timeouts.likely if launcher else timeouts.maybe

    def _read_answer(self, names: list[str]) -> Outcome | None:
        if self._name + ANSWER not in names or not (answer := exchange.fetch(self._job / (self._name + ANSWER))):
            return None
        folder, differences = self._job / answer["folder"], ", ".join(answer["differs"][:10])
        if not answer["joins"]:
            with contextlib.suppress(OSError):
                exchange.post(folder / f"{self._launch.rank}.json", {"is_apart": True})
            return self._alone(f"it differs from rank 0 in: {differences}. For one run, pass ranks='together'.")
        remark = differences and f"the run records rank 0's values for: {differences}."
        return Outcome(folder, remark) if folder.name in names else None

    def _compare_roots(self) -> Outcome | None:
        root, notice = self._wanted.root, None if _joined else exchange.fetch(root_notice(self._launch))
        try:
            if not (notice and liveness.process_is_alive(notice)) or os.path.samefile(notice["root"], root):
                return None
        except OSError:
            return None
        if not leads_here(self._launch.master, liveness.host_name(), notice.get("master", "")):
            return None
        if self._intent["insists"]:
            raise RankError(f"Rank 0 writes under {notice['root']}, and this rank under {root}. Use one root.")
        return self._alone(f"rank 0 has another data root, {notice['root']}.")

    def _raise_if_it_failed(self, note: AloneNote) -> None:
        if note["failure"] and note["folder"] not in _joined and is_same_run(note, self._intent):
            _joined.append(note["folder"])
            raise RankError(
                f"Rank {self._launch.rank} cannot go on without rank 0, which failed:\n{note['failure'].rstrip()}"
            )

    def _alone(self, reason: str, is_surprising: bool = False) -> Outcome:
        return Outcome(None, f"rank {self._launch.rank} has a run of its own, because {reason}", is_surprising)
