"""The observers that keep with each run where its time went, and how busy the machine was."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
from pathlib import Path

from rla.metrics.append_file import AppendFile
from rla.metrics.log_folder import LogFolder
from rla.metrics.rows import STEP, TIMESTAMP, encode
from rla.run.observers import Observer
from rla.run.status import Status
from rla.runtime import process
from rla.store.manifest import FORMAT_VERSION
from rla.timing.machine import Machine, sample_gpus
from rla.timing.profile import ProfileKeeper

SYSTEM_FILE = "system.jsonl"
SECONDS_BETWEEN_SAMPLES = 30.0


class TimingFile(Observer):
    def __init__(self, folder: LogFolder, status: Status) -> None:
        self.keeper = ProfileKeeper(folder.path, folder.text.warn_once)
        self._folder = folder
        self._status = status
        # Or a slow heartbeat could replace the final profile with an older one.
        self._lock = threading.RLock()

    def on_heartbeat(self) -> None:
        with process.locked_within(self._lock, seconds=5):
            if self._status.is_open and self._folder.is_recording:
                self.keeper.save()

    def before_end(self, status: str) -> None:
        self.on_heartbeat()


class SystemMetrics(Observer):
    def __init__(self, folder: LogFolder, status: Status, disk: Path) -> None:
        self._folder = folder
        self._status = status
        self._file = AppendFile(folder.path / SYSTEM_FILE, folder.text.warn_once)
        self._machine = Machine(disk)
        self._due = -math.inf
        self._sampler: threading.Thread | None = None
        self._lock = threading.Lock()

    def on_heartbeat(self) -> None:
        """In a thread of its own: a driver that hangs must not stop the heartbeat, or the run would seem dead."""
        if time.monotonic() < self._due or (self._sampler and self._sampler.is_alive()):
            return
        self._due = time.monotonic() + SECONDS_BETWEEN_SAMPLES
        self._sampler = threading.Thread(target=self._sample, args=(True,), name="rla-system", daemon=True)
        with contextlib.suppress(RuntimeError):  # the interpreter is shutting down
            self._sampler.start()

    def before_end(self, status: str) -> None:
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
            if with_gpus:
                values |= sample_gpus()
        except Exception as error:
            self._folder.text.warn_once(
                SYSTEM_FILE, f"cannot read system metrics ({error!r}). SYSTEM_METRICS: false switches them off."
            )
        cells = {STEP: self._folder.recorder.clock.time, TIMESTAMP: time.time(), "format_version": FORMAT_VERSION}
        with self._lock:
            if values and self._status.is_open and self._folder.is_recording:
                self._file.append(encode(cells | values).line)
