"""Makes this process a member of its job's group: rank 0 leads it, and the others follow if they mean the same run."""

from __future__ import annotations

import traceback
from typing import NamedTuple

from rla.distributed.exchange import read_timeouts
from rla.distributed.follower import Follower, SharedRun
from rla.distributed.group import RankGroup
from rla.distributed.handshake import JoinRequest, Wanted, describe
from rla.distributed.launch import Launch
from rla.distributed.leader import Leader
from rla.store.manifest import FAILED
from rla.text.redaction import redact


class Joined(NamedTuple):
    #: None for a rank that gets a run of its own.
    group: RankGroup | None
    #: Rank 0's run, for the others.
    shared: SharedRun | None = None
    remark: str = ""
    is_surprising: bool = False


def join(launch: Launch, mode: str, wanted: Wanted) -> Joined:
    timeouts = read_timeouts()
    intent = describe(wanted, launch, mode)
    if launch.rank == 0:
        return Joined(Leader(wanted.root, launch, intent, timeouts))
    outcome = JoinRequest(wanted, launch, intent, timeouts).submit()
    if outcome.folder is None:
        return Joined(None, None, outcome.remark, outcome.is_surprising)
    follower = Follower(outcome.folder, launch, timeouts)
    try:
        return Joined(follower, follower.await_run(wanted.root), outcome.remark)
    except BaseException as error:
        follower.conclude(FAILED, redact("".join(traceback.format_exception(error))))
        raise
