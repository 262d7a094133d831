"""Starts the command once under given orders, kills it where it halts, and gathers what it left."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from rla.errors import RlaError
from rla.metrics import history
from rla.metrics.rows import Row
from rla.run.probing.orders import AT_CHECKPOINT, AT_START, OPENED, PROGRESS, STOPPED, Orders, Turn, as_turn
from rla.run.probing.picture import Picture
from rla.store import assignment
from rla.store.manifest import params_at_start, read_manifest

_WARNING = "rla: warning: "
_POLL_SECONDS = 0.01
_LINES_SHOWN = 20


class CannotCheck(RlaError):
    """Nothing can be said about the script's resume."""


class Start:
    """One start of the command, once it is over."""

    def __init__(self, command: Sequence[str], orders: Orders, timeout: float) -> None:
        self._orders = orders
        Path(orders.folder).mkdir()
        self.began = time.time()
        #: None if the command did not end by itself.
        self.status = _run(command, orders, timeout)
        self.opened: dict[str, Any] = orders.read(OPENED) or {}
        self.stopped: dict[str, Any] = orders.read(STOPPED) or {}
        self.has_made_turns = orders.file(PROGRESS).exists()
        self._output = orders.file("output").read_text("utf-8", "replace").splitlines()
        self.rows: list[Row] = []
        self.params: dict[str, Any] = {}
        if self.opened:
            log = Path(self.opened["log"])
            self.rows = [row for row in history.current_rows(log / history.RECORD_FILE) if row.has_metrics]
            self.params = params_at_start(read_manifest(log))
        self._pictures: dict[str, Picture | None] = {}

    def picture(self, name: str) -> Picture | None:
        if name not in self._pictures:
            stored = self._orders.read(name)
            self._pictures[name] = stored and Picture.from_json(stored)
        return self._pictures[name]

    @property
    def first_turn(self) -> Turn | None:
        return as_turn(self.stopped["pictures"].get(AT_START))

    @property
    def last_turn(self) -> Turn | None:
        """None if the run came to its end."""
        return as_turn(self.stopped["turn"])

    @property
    def checkpoint_turn(self) -> Turn | None:
        return as_turn(self.stopped["pictures"].get(AT_CHECKPOINT))

    @property
    def warnings(self) -> list[str]:
        """rla's own."""
        return [line.partition(_WARNING)[2] for line in self._output if _WARNING in line]

    @property
    def last_output(self) -> str:
        lines = [line for line in self._output if line.strip()][-_LINES_SHOWN:]
        return "".join(f"\n  {line[:300]}" for line in lines) or " none"


def _run(command: Sequence[str], orders: Orders, timeout: float) -> int | None:
    environment = os.environ | orders.as_environment() | {"PYTHONUNBUFFERED": "1"}
    environment.pop(assignment.VARIABLE, None)  # a sweep's trial would have a root of its own
    with orders.file("output").open("wb") as output:
        try:
            process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        except OSError as error:
            raise CannotCheck(
                f"Cannot start {command[0]!r} ({error.strerror}). "
                "Give the command as you would type it, such as: rla check -- python train.py"
            ) from None
    try:
        _await_halt(process, orders, timeout)
        return process.returncode
    finally:
        _kill_all(process)


def _await_halt(process: subprocess.Popen[bytes], orders: Orders, timeout: float) -> None:
    """Also returns when the script ends, goes too long without a turn, or has no resume to check."""
    last_sign = time.time()
    opened = None
    while process.poll() is None and not orders.file(STOPPED).exists():
        opened = opened or orders.read(OPENED)
        if opened and not opened["asks_for_resume"]:
            return
        for name in (OPENED, PROGRESS):
            with contextlib.suppress(FileNotFoundError):
                last_sign = max(last_sign, orders.file(name).stat().st_mtime)
        if time.time() - last_sign > timeout:
            return
        time.sleep(_POLL_SECONDS)


def _kill_all(process: subprocess.Popen[bytes]) -> None:
    """The group has the orphans, and the tree has those that a launcher put in sessions of their own."""
    family: list[psutil.Process] = []
    if process.returncode is None:
        with contextlib.suppress(psutil.Error):
            family = psutil.Process(process.pid).children(recursive=True)
    if hasattr(os, "killpg"):
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()
    process.wait()
    # While the run's process lives, the run cannot be resumed.
    deadline = time.monotonic() + 30
    while any(map(_is_alive, family)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
