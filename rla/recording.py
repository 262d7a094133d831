"""Keeps with each run where its time went, and how busy the machine was."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
import weakref

from rla.metrics.append_file import AppendFile
from rla.metrics.rows import STEP, TIMESTAMP, encode
from rla.run.core import RunCore
from rla.store.manifest import FORMAT_VERSION
from rla.timing.machine import Machine, sample_gpus
from rla.timing.profile import ProfileKeeper

SYSTEM_FILE = "system.jsonl"
SECONDS_BETWEEN_SAMPLES = 30.0

keepers: weakref.WeakKeyDictionary[RunCore, ProfileKeeper] = weakref.WeakKeyDictionary()


def attach(core: RunCore) -> None:
    keeper = keepers[core] = ProfileKeeper(core.folder.journal.path.parent, core.folder.text.warn_once)
    # Or a slow heartbeat could replace the final profile with an older one.
    lock = threading.RLock()

    def save() -> None:
        # Not for ever: a signal may end the run while the interrupted code holds what the heartbeat waits for.
        is_locked = lock.acquire(timeout=5)
        try:
            if _is_ours(core):
                keeper.save()
        finally:
            if is_locked:
                lock.release()

    core.on_beat.append(save)
    core.before_end.append(save)
    if core.request.config.values["SYSTEM_METRICS"]:
        system = _SystemLog(core)
        core.on_beat.append(system.sample_if_due)
        core.before_end.append(system.close)


def _is_ours(core: RunCore) -> bool:
    """A process whose run was taken over has let go of the record."""
    return core.is_open and core.folder.recorder.journal is not None


class _SystemLog:
    def __init__(self, core: RunCore) -> None:
        self._core = core
        self._file = AppendFile(core.folder.journal.path.with_name(SYSTEM_FILE), core.folder.text.warn_once)
        self._machine = Machine(core.paths.log)
        self._due = -math.inf
        self._sampler: threading.Thread | None = None
        self._lock = threading.Lock()

    def sample_if_due(self) -> None:
        """In a thread of its own: a driver that hangs must not stop the heartbeat, or the run would seem dead."""
        if time.monotonic() >= self._due and not (self._sampler and self._sampler.is_alive()):
            self._due = time.monotonic() + SECONDS_BETWEEN_SAMPLES
            self._sampler = threading.Thread(target=self._sample, args=(True,), name="rla-system", daemon=True)
            with contextlib.suppress(RuntimeError):  # the interpreter is shutting down
                self._sampler.start()

    def close(self) -> None:
        """A last sample, so that a short run has one. The end does not wait for a GPU driver."""
        self._due = math.inf
        # Importing psutil runs `eval`, after which CPython forgets to exit by the Ctrl-C that went uncaught.
        if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            self._sample(with_gpus=False)
        with self._lock:
            self._file.close()

    def _sample(self, with_gpus: bool) -> None:
        values: dict[str, float] = {}
        try:
            values |= self._machine.sample()
            values |= sample_gpus() if with_gpus else {}
        except Exception as error:
            self._core.folder.text.warn_once(
                SYSTEM_FILE, f"cannot read system metrics ({error!r}). SYSTEM_METRICS: false switches them off."
            )
        cells = {STEP: self._core.position.clock.time, TIMESTAMP: time.time(), "format_version": FORMAT_VERSION}
        with self._lock:
            if values and _is_ours(self._core):
                self._file.append(encode(cells | values).line)
