"""A deadline on a server's silence."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator


class Watchdog:
    """Hangs up on a server that goes silent while an answer is due. That ends every wait, in any thread."""

    def __init__(self, timeout: float, hang_up: Callable[[], None]) -> None:
        self.has_timed_out = False
        self._timeout, self._hang_up = timeout, hang_up
        self._last_traffic = time.monotonic()
        self._waiting: set[object] = set()
        self._has_stopped = threading.Event()
        threading.Thread(target=self._watch, name="rla-sync-watchdog", daemon=True).start()

    @contextlib.contextmanager
    def expecting(self) -> Iterator[None]:
        token = object()
        if not self._waiting:
            self.note_traffic()
        self._waiting.add(token)
        try:
            yield
        finally:
            self._waiting.discard(token)

    def note_traffic(self) -> None:
        self._last_traffic = time.monotonic()

    def stop(self) -> None:
        self._has_stopped.set()

    def _watch(self) -> None:
        while not self._has_stopped.wait(min(self._timeout / 4, 1)):
            if self._waiting and time.monotonic() - self._last_traffic > self._timeout:
                self.has_timed_out = True
                self._hang_up()
                return
