"""The files through which ranks talk, and how long one waits for another.

Each file has one writer, who replaces it atomically. Nothing is waited for without a limit.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from rla.errors import ConfigError
from rla.store import liveness
from rla.store.atomic import write_atomically
from rla.store.manifest import FAILED, FORMAT_VERSION, INTERRUPTED

EXCHANGE_DIR = ".rla-ranks"
_ABANDONED_SECONDS = 24 * 3600
# What a process wrote last can show after its exit, and a read can fail once.
_SECONDS_FOR_LATE_STATUS = 1.0


class Intent(TypedDict):
    """The run that a rank means."""

    task: str
    params: dict[str, Any]
    origin: list[str]
    insists: bool
    has_group: bool


class Request(Intent):
    rank: int
    process: Any
    #: The folders of the runs that the rank has joined before.
    joined: list[str]


class Answer(TypedDict):
    folder: str
    joins: bool
    differs: list[str]


class AloneNote(Intent):
    """Rank 0 has had this run without sharing it."""

    folder: str
    failure: str | None


class RunNotice(TypedDict):
    """The run that rank 0 has opened."""

    root: str | None
    paths: list[str]
    checkpoint: str | None
    is_finished: bool


class Round(TypedDict, total=False):
    """Rank 0's call to save, or with a signal to stop. `gate` says where, once all have answered."""

    number: int
    signal: int | None
    gate: int


class Promise(TypedDict, total=False):
    """A rank's part of a save. It gains `files` or `error` once it is written."""

    serial: int
    save: list[Any]
    means: int
    files: dict[str, int]
    error: str


class RankState(TypedDict, total=False):
    """What a rank tells the others, in `<rank>.json`."""

    process: Any
    host: str
    beat: float
    is_apart: bool
    # Its progress
    loop: int
    clock: int
    range_turn: int
    means: int
    signal: int | None
    # Rounds. An answer is the round's number, and the gates passed.
    round: Round
    answer: list[int]
    rounds_done: int
    stopped: bool
    # Saves. `taken` has, by rank, the serial of the last part that rank 0 has dealt with.
    promises: list[Promise]
    kinds: list[str]
    has_own_objects: bool
    saving: bool
    taken: dict[str, int]
    # Its run, and how that ended
    run: RunNotice
    is_closing: bool
    status: str
    traceback: str | None
    follows_another: bool


def names_in(folder: Path) -> list[str]:
    """Listing makes an NFS client look again, where asking for a name may repeat a cached "no such file"."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def post(path: Path, message: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps({"format_version": FORMAT_VERSION, **message}).encode())


def post_in_new_folder(path: Path, message: Mapping[str, Any]) -> None:
    # Another rank removes a folder that it finds empty, perhaps just after this one made it.
    for tries_left in reversed(range(20)):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            return post(path, message)
        except (FileNotFoundError, FileExistsError):
            if not tries_left:
                raise
    return None


def fetch(path: Path) -> Any:
    """None unless it is a whole message of this version."""
    try:
        message = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return message if isinstance(message, dict) and message.get("format_version") == FORMAT_VERSION else None


def discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def remove_if_empty(job: Path) -> None:
    with contextlib.suppress(OSError):
        job.rmdir()
        job.parent.rmdir()


def remove_abandoned(root: Path) -> None:
    """What killed jobs left. A live one renews its files every few seconds."""
    for name in names_in(root / EXCHANGE_DIR):
        job = root / EXCHANGE_DIR / name
        with contextlib.suppress(OSError):
            if all(time.time() - path.stat().st_mtime > _ABANDONED_SECONDS for path in (job, *job.iterdir())):
                shutil.rmtree(job)


class Peer:
    """Another rank, as it last described itself."""

    def __init__(self, folder: Path, rank: int) -> None:
        self.rank = rank
        self.state: RankState = {}
        self.has_died = False
        self._path = folder / f"{rank}.json"
        self._silence = StallTimer()
        self._vanished_at: float | None = None

    @property
    def is_gone(self) -> bool:
        return self.has_died or bool(self.state.get("status"))

    @property
    def is_in_doubt(self) -> bool:
        """Its process is gone, and whether it ended in order will be known in a moment."""
        return self._vanished_at is not None and not self.is_gone

    @property
    def failure(self) -> str | None:
        if self.has_died:
            process = self.state["process"]
            return f"Rank {self.rank} (process {process['pid']} on {self.state['host']}) died without a traceback.\n"
        if self.state.get("status") == FAILED:
            return f"Rank {self.rank} failed on {self.state['host']}:\n{self.state.get('traceback') or ''}"
        return None

    @property
    def was_cut_off(self) -> bool:
        """By a signal that it could not answer together with the others."""
        return self.state.get("status") == INTERRUPTED and not self.state.get("stopped")

    def refresh(self) -> None:
        if self.is_gone:
            return
        # Before reading: a process that ended in order has said so by then.
        is_alive = liveness.process_is_alive(self.state)
        now = time.monotonic()
        self.state = fetch(self._path) or self.state
        is_silent = self._silence.seconds(self.state.get("beat")) > liveness.STALE_SECONDS
        if not self.state or self.state.get("status") or is_alive:
            return
        if is_alive is None:
            self.has_died = is_silent
        else:
            self._vanished_at = self._vanished_at or now
            self.has_died = now - self._vanished_at > _SECONDS_FOR_LATE_STATUS


VARIABLE = "RLA_RANKS_WAIT"


class Timeouts(NamedTuple):
    #: After which a waiting rank says what it is waiting for.
    silent: float
    #: For ranks that the program may never send, as when only rank 0 starts a run.
    maybe: float
    #: For the rest of the ranks, once there is a sign that all take part.
    likely: float
    #: For a rank without which this one cannot go on.
    needed: float
    #: For a rank that is known to be alive and to take part. As long as torch's collectives wait.
    known: float


def read_timeouts() -> Timeouts:
    text = os.environ.get(VARIABLE) or "15"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ConfigError(f"{VARIABLE} must be a number of seconds above 0, not {text!r:.80}.")
    return Timeouts(2 * seconds / 3, seconds, 4 * seconds, 20 * seconds, 120 * seconds)


def polls(longest_pause: float = 0.05) -> Iterator[float]:
    """The seconds waited so far, endlessly. The pauses grow, so that a long wait is cheap."""
    began = time.monotonic()
    while True:
        yield (waited := time.monotonic() - began)
        time.sleep(min(0.001 + waited / 10, longest_pause))


class StallTimer:
    """How long a value has stayed the same, by this machine's clock."""

    def __init__(self) -> None:
        self._value: object = self
        self._since = 0.0

    def seconds(self, value: object) -> float:
        if value != self._value:
            self._value, self._since = value, time.monotonic()
        return time.monotonic() - self._since
