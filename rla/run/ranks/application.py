"""The other ranks' side of finding each other: each asks rank 0 for its run."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from rla import notices
from rla.errors import RankError
from rla.run.ranks import exchange
from rla.run.ranks.admission import ALONE_FILE, ANSWER, REQUEST, root_notice
from rla.run.ranks.exchange import EXCHANGE_DIR, Message
from rla.run.ranks.launch import Launch
from rla.run.ranks.patience import VARIABLE, Patience, polls
from rla.store import liveness
from rla.store.atomic import unique_token

_SECONDS_BEFORE_NOTICE = 20


class Outcome(NamedTuple):
    #: Where the run's ranks talk. None for a rank that gets a run of its own.
    folder: Path | None
    remark: str = ""
    is_surprising: bool = False


#: The folders of the runs that this process has joined, and the jobs in which it has gone its own way.
_joined: list[str] = []
_apart: set[str] = set()


def apply(root: Path, launch: Launch, description: Message, patience: Patience) -> Outcome:
    if launch.job in _apart and not (description["insists"] or description["has_group"]):
        # Independent ranks each go through their own runs, at their own pace.
        return Outcome(None, f"rank {launch.rank} has a run of its own, as it had before.")
    job, name = root / EXCHANGE_DIR / launch.job, f"{launch.rank}-{unique_token()}"
    request = description | {"rank": launch.rank, "process": liveness.this_process(), "joined": _joined[-20:]}
    try:
        post_in_new_folder(job / (name + REQUEST), request)
        outcome = _await_answer(job, name, launch, description["insists"], patience)
    finally:
        exchange.discard(job / (name + REQUEST))
        exchange.discard(job / (name + ANSWER))
        with contextlib.suppress(OSError):
            job.rmdir()
            job.parent.rmdir()
    if outcome.folder:
        _joined.append(outcome.folder.name)
    else:
        _apart.add(launch.job)
    return outcome


def post_in_new_folder(path: Path, message: Message) -> None:
    # Another rank removes a folder that it finds empty, perhaps just after this one made it.
    for tries_left in reversed(range(20)):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            return exchange.post(path, message)
        except (FileNotFoundError, FileExistsError):
            if not tries_left:
                raise
    return None


def _await_answer(job: Path, name: str, launch: Launch, insists: bool, patience: Patience) -> Outcome:
    root, alone = job.parent.parent, f"rank {launch.rank} has a run of its own, because"
    limit = patience.known if _joined else patience.needed
    trouble = notices.Trouble(notices.warn)
    for waited in polls(0.2):
        names = exchange.names_in(job)
        answer = exchange.fetch(job / (name + ANSWER)) if name + ANSWER in names else None
        if answer and answer["folder"] in names:
            folder, differences = job / answer["folder"], ", ".join(answer["differs"][:10])
            if answer["joins"]:
                return Outcome(folder, differences and f"the run records rank 0's values for: {differences}.")
        if answer and not answer["joins"]:
            with contextlib.suppress(OSError):
                exchange.post(job / answer["folder"] / f"{launch.rank}.json", {"is_apart": True})
            differences = ", ".join(answer["differs"][:10])
            return Outcome(
                None, f"{alone} it differs from rank 0 in: {differences}. For one run, pass ranks='together'."
            )
        if not _joined and (other_root := _other_root(root, launch)):
            if insists:
                raise RankError(f"Rank 0 writes under {other_root}, and rank {launch.rank} under {root}. Use one root.")
            return Outcome(None, f"{alone} rank 0 has another data root, {other_root}.")
        is_hopeless = (ALONE_FILE in names and waited > patience.maybe) or (launch.is_on_one_machine and waited > limit)
        if is_hopeless and not insists:
            return Outcome(None, f"{alone} rank 0 has none for it. ranks='separate' skips this wait.", True)
        if waited > limit:
            break
        if waited > _SECONDS_BEFORE_NOTICE:
            trouble.once(None, f"rank {launch.rank} is waiting up to {limit:.0f} s for rank 0 to start the run.")
    raise RankError(
        f"Rank {launch.rank} of {launch.size} heard nothing from rank 0 in {limit:.0f} s. The ranks find each other "
        f"under {root}: it must be on a file system that all their machines share, and rank 0 must start the run too. "
        f"For independent runs, pass ranks='separate'. To wait longer, raise {VARIABLE}."
    )


def _other_root(root: Path, launch: Launch) -> str | None:
    notice = exchange.fetch(root_notice(launch))
    with contextlib.suppress(OSError):
        if notice and liveness.process_is_alive(notice) and not os.path.samefile(notice["root"], root):
            return str(notice["root"])
    return None
