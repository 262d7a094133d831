"""An open connection between a data root and its remote, with work spread over several channels."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from rla.errors import ConfigError, RlaError, SyncError
from rla.sync.remote import Remote
from rla.sync.transports import connect
from rla.sync.transports.base import Transport
from rla.sync.transports.local import LocalTransport
from rla.text.notices import Warn

Item = TypeVar("Item")
Result = TypeVar("Result")

# Opening a channel costs about as much as this many small jobs.
_JOBS_PER_CHANNEL = 3


Side = Literal["source", "target"]


class SyncProgress:
    """Passes warnings on and ignores the rest. `advanced` is called from several threads."""

    def __init__(self, warn: Warn) -> None:
        self.warn = warn

    def begin_pass(self) -> None:
        """A run is about to be compared file by file."""

    def planned(self, copies: list[tuple[str, int]], deletions: list[str]) -> None:
        """Each path to copy with the bytes it needs, and each checkpoint to prune."""

    def missed(self, text: str) -> None:
        """Something that should have been copied was not. The pass goes on."""
        self.warn(text)

    def note(self, text: str) -> None:
        """Something was left alone on purpose. Worth a line at a prompt, but not in a training's log."""

    def advanced(self, size: int) -> None:
        """So many more bytes have been copied."""


class Ends(NamedTuple):
    """One thread's view of the two sides."""

    local: LocalTransport
    remote: Transport
    is_push: bool

    @property
    def source(self) -> Transport:
        return self.local if self.is_push else self.remote

    @property
    def target(self) -> Transport:
        return self.remote if self.is_push else self.local

    def on(self, side: Side) -> Transport:
        return self.source if side == "source" else self.target


@contextlib.contextmanager
def explained(remote: Remote) -> Iterator[None]:
    """Whatever a file system or server comes up with leaves as a SyncError."""
    try:
        yield
    except (SyncError, ConfigError):
        raise
    except RlaError as error:
        raise SyncError(str(error)) from None
    except OSError as error:
        raise SyncError(
            f"Syncing with {remote} failed ({error}). "
            "Check permissions and free space on both sides; `rla remote check` tests the remote's."
        ) from None


class Link:
    def __init__(self, root: Path, remote: Remote, is_push: bool) -> None:
        if remote.protocol == "local" and os.path.realpath(remote.root) == os.path.realpath(root):
            raise ConfigError(
                f"The remote is the data root itself, {root}. Set REMOTE_SETTING.remote_data_root to another folder."
            )
        self.root, self.remote = root, remote
        with explained(remote):
            self.ends = Ends(LocalTransport(root, is_confined=True), connect(remote), is_push)
        self._siblings: dict[int, Transport] = {}
        self._most_threads = self.ends.remote.parallelism

    def __enter__(self) -> Link:
        return self

    def __exit__(self, *exception: object) -> None:
        for transport in [self.ends.remote, *self._siblings.values()]:
            transport.close()

    def reconnect(self) -> None:
        """A transfer that broke off may have left the connection in the middle of a reply."""
        self.__exit__()
        self._siblings.clear()
        with explained(self.remote):
            self.ends = self.ends._replace(remote=connect(self.remote))

    def map(self, job: Callable[[Ends, Item], Result], items: Sequence[Item]) -> list[Result]:
        """Results in order. After a failure no further job starts, and the first error is raised."""
        queue = enumerate(items)
        results: dict[int, Result] = {}
        errors: list[BaseException] = []

        def work(ends: Ends) -> None:
            try:
                while not errors and (taken := next(queue, None)):
                    results[taken[0]] = job(ends, taken[1])
            except BaseException as error:
                errors.append(error)

        def assist(slot: int) -> None:
            try:
                self._siblings[slot] = self._siblings.get(slot) or self.ends.remote.sibling()
            except OSError:
                self._most_threads = min(self._most_threads, slot)  # the server allows no more
            else:
                work(self.ends._replace(remote=self._siblings[slot]))

        count = min(self._most_threads, max(len(items) // _JOBS_PER_CHANNEL, min(len(self._siblings) + 1, len(items))))
        # Plain daemon threads, because an executor cannot be used while the interpreter exits.
        threads = [
            threading.Thread(target=assist, args=(slot,), name="rla-sync", daemon=True) for slot in range(1, count)
        ]
        for thread in threads:
            thread.start()
        work(self.ends)
        if not any(isinstance(error, KeyboardInterrupt) for error in errors):
            for thread in threads:
                thread.join()
        if errors:
            raise next((error for error in errors if isinstance(error, KeyboardInterrupt)), errors[0])
        return [results[index] for index in range(len(items))]
