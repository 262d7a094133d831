"""The other ranks' side of finding each other: each asks rank 0 for its run."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from rla.errors import RankError
from rla.run.ranks import exchange
from rla.run.ranks.admission import ALONE_FILE, ANSWER, REQUEST, root_notice
from rla.run.ranks.exchange import EXCHANGE_DIR, Message
from rla.run.ranks.intent import is_same_run, would_resume_shared_run
from rla.run.ranks.launch import Launch
from rla.run.ranks.patience import VARIABLE, Patience, polls
from rla.run.request import RunRequest
from rla.store import liveness, reader
from rla.store.atomic import unique_token
from rla.text import notices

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


class Application:
    def __init__(self, request: RunRequest, launch: Launch, intent: Message, patience: Patience) -> None:
        self._request, self._launch, self._intent, self._patience = request, launch, intent, patience
        self._job = request.root / EXCHANGE_DIR / launch.job
        self._name = f"{launch.rank}-{unique_token()}"
        self._is_bound: bool = intent["insists"] or intent["has_group"]

    def submit(self) -> Outcome:
        job, launch = self._job, self._launch
        if launch.job in _apart and not self._is_bound:
            # Independent ranks each go through their own runs, at their own pace.
            return self._alone("it had one before.")
        message = self._intent | {"rank": launch.rank, "process": liveness.this_process(), "joined": _joined[-20:]}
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
            if note and waited > min(_SECONDS_FOR_RETRY, self._patience.maybe):
                self._raise_if_it_failed(note)
            if waited > (self._patience.maybe if note and not self._is_bound else limit):
                break
            if waited > self._patience.silent:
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
            f"{self._request.root} must be on a file system that all their machines share. For independent runs, pass "
            f"ranks='separate'. To wait longer, raise {VARIABLE}."
        )
        if self._intent["insists"] or would_resume_shared_run(self._request, self._intent):
            raise RankError(f"Rank {self._launch.rank} of {self._launch.size} {silence}")
        return self._alone(f"it {silence}", is_surprising=True)

    def _limit(self) -> float:
        """The surer it is that rank 0 will come, the longer."""
        patience, launcher = self._patience, self._launch.launcher
        if self._is_bound:
            return patience.known if _joined else patience.needed
        return patience.needed if _joined or launcher == "torchrun" else patience.likely if launcher else patience.maybe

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
        root, notice = self._request.root, None if _joined else exchange.fetch(root_notice(self._launch))
        try:
            if not (notice and liveness.process_is_alive(notice)) or os.path.samefile(notice["root"], root):
                return None
        except OSError:
            return None
        if self._intent["insists"]:
            raise RankError(f"Rank 0 writes under {notice['root']}, and this rank under {root}. Use one root.")
        return self._alone(f"rank 0 has another data root, {notice['root']}.")

    def _raise_if_it_failed(self, note: Message) -> None:
        if note["failure"] and note["folder"] not in _joined and is_same_run(note, self._intent):
            _joined.append(note["folder"])
            raise RankError(
                f"Rank {self._launch.rank} cannot go on without rank 0, which failed:\n{note['failure'].rstrip()}"
            )

    def _alone(self, reason: str, is_surprising: bool = False) -> Outcome:
        return Outcome(None, f"rank {self._launch.rank} has a run of its own, because {reason}", is_surprising)
