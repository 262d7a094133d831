"""Tries on a test folder all that a push does, so that a fault shows before a run depends on it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from rla.errors import ConnectionLostError, SignInError, StorageError, SyncError
from rla.sync.remote import Remote
from rla.sync.transports.base import Transport, part_name

# Several requests' worth, since some servers fail only when writes overlap.
_SIZE = 200_000


def check_remote(transport: Transport, remote: Remote) -> list[str]:
    """Returns what the user should know of a remote that works. Raises SyncError for one that does not."""
    check = _Check(transport, remote)
    try:
        check.run()
    except SyncError:
        with contextlib.suppress(OSError):
            _remove_tree(transport, check.top)
        raise
    return check.notes


class _Check:
    def __init__(self, transport: Transport, remote: Remote) -> None:
        self.top = part_name()
        self.notes: list[str] = []
        self._transport, self._root = transport, remote.root

    def run(self) -> None:
        transport, folder = self._transport, f"{self.top}/.staging"
        path, data = f"{folder}/a name & more", os.urandom(_SIZE)
        with self._step("write"):
            transport.make_directories(folder)
            transport.write(path, 0, [data])
        with self._step("read a file back"):
            self._compare(path, data)
        with self._step("tell that a file is missing"):
            self._look_for_missing(f"{folder}/missing")
        with self._step("append to a file"):
            self._append(path, data)
        with self._step("replace a file"):
            data, part = os.urandom(100), f"{folder}/{part_name()}"
            transport.write(part, 0, [data])
            transport.replace(part, path)
            self._compare(path, data)
        with self._step("rename a folder"):
            folder = self._renamed(folder, f"{self.top}/.committed")
        with self._step("move a file"):
            transport.replace(f"{folder}/a name & more", f"{self.top}/.moved")
            self._compare(f"{self.top}/.moved", data)
        with self._step("delete"):
            _remove_tree(transport, self.top)

    def _compare(self, path: str, data: bytes) -> None:
        transport = self._transport
        folder, _, name = path.rpartition("/")
        listed = transport.list(folder).get(name) or transport.find_unlisted(path, is_directory=False)
        if listed is None or not listed.size == transport.stat(path).size == len(data):
            raise OSError("a test file is not listed with its size")
        if transport.read_bytes(path) != data or transport.read_bytes(path, 10, 20) != data[10:30]:
            raise OSError("a test file came back changed")

    def _look_for_missing(self, path: str) -> None:
        for look in (self._transport.stat, self._transport.read_bytes, self._transport.list):
            with contextlib.suppress(FileNotFoundError):
                look(path)
                raise OSError("it finds a name that does not exist")

    def _append(self, path: str, data: bytes) -> None:
        if not self._transport.can_append(self.top):
            self.notes.append("The server cannot append, so a log that has grown is sent whole each time.")
            return
        self._transport.write(path, len(data), [b"more"])
        self._compare(path, data + b"more")

    def _renamed(self, folder: str, name: str) -> str:
        try:
            self._transport.rename(folder, name)
        except StorageError:
            self.notes.append("The mount cannot rename folders, so a checkpoint arrives file by file.")
            return folder
        return name

    @contextlib.contextmanager
    def _step(self, action: str) -> Iterator[None]:
        try:
            yield
        except (ConnectionLostError, SignInError):
            raise
        except OSError as error:
            raise SyncError(
                f"Cannot {action} in {self._root} ({error}). A push needs that. "
                "Check REMOTE_SETTING.remote_data_root, its permissions and what the server allows."
            ) from None


def _remove_tree(transport: Transport, folder: str) -> None:
    for name, entry in transport.list(folder).items():
        if entry.type == "directory":
            _remove_tree(transport, f"{folder}/{name}")
        else:
            transport.remove(f"{folder}/{name}")
    transport.remove_directory(folder)
