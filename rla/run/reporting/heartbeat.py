"""Keeps a live run's `run.json` current."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rla.errors import UnreadableError
from rla.store import liveness, takeover
from rla.store.manifest import MANIFEST_FILE, Manifest, now, write_json
from rla.text.notices import WarnOnce, warn


class ManifestKeeper:
    def __init__(self, log_dir: Path, manifest: Manifest) -> None:
        self.manifest = manifest
        self.warn_once = WarnOnce(warn)
        #: Called regularly, also while training logs nothing.
        self.beat: Callable[[], None] = self.update
        self._log_dir = log_dir
        self._lock = threading.RLock()
        self._stopped = threading.Event()

    @property
    def is_displaced(self) -> bool:
        """False in doubt, so that training goes on. Whatever overwrites or deletes asks `was_taken_over`."""
        try:
            return self.was_taken_over()
        except UnreadableError:
            return False

    def was_taken_over(self) -> bool:
        return takeover.was_taken_over(self._log_dir, self.manifest["attempt"])

    def start(self) -> None:
        def loop() -> None:
            while not self._stopped.wait(liveness.HEARTBEAT_SECONDS):
                try:
                    self.beat()
                except Exception as error:
                    self.warn_once.cannot_write(MANIFEST_FILE, error)

        threading.Thread(target=loop, name="rla-heartbeat", daemon=True).start()

    def update(self, is_last: bool = False, **entries: Any) -> None:
        """What cannot be written now goes out with the next update."""
        with self._lock:
            if self._stopped.is_set():
                return
            if is_last:
                self._stopped.set()
            self.manifest = self.manifest | entries | {"heartbeat": now()}
            try:
                if not self.was_taken_over():
                    write_json(self._log_dir / MANIFEST_FILE, self.manifest, durable=True)
            except OSError as error:
                if is_last:
                    liveness.disown(self.manifest)
                self.warn_once.cannot_write(MANIFEST_FILE, error)
