"""Single files to and from a server, for scripts that move their own."""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from rla.errors import SyncError
from rla.snapshot.ignore import is_ignored, parse_rules, read_rules
from rla.store.atomic import replacing
from rla.store.paths import PathLike, absolute
from rla.sync.remote import Remote, parse_address
from rla.sync.transports import connect
from rla.sync.transports.base import part_name
from rla.sync.transports.local import LocalTransport
from rla.text.redaction import keep_secret

Self = TypeVar("Self", bound="_Handler")


class _Handler:
    def __init__(self, remote: Remote, server: str, ignore: PathLike | Iterable[str] | None) -> None:
        address = parse_address(server)
        password = keep_secret(remote.password) if remote.password else None
        self._remote = remote._replace(host=address.host, port=int(remote.port or 0) or address.port, password=password)
        top = Path(os.sep)
        if isinstance(ignore, str | os.PathLike):
            self._rules = read_rules(absolute(ignore), top)
        else:
            self._rules = parse_rules(ignore or (), top)
        self._transport = connect(self._remote)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def upload_file(self, remote_dir: str, local_dir: PathLike, name: str) -> None:
        """Creates `remote_dir` as needed. The file appears whole, unless `ignore` matches its name."""
        if is_ignored(self._rules, os.path.join(os.sep, name), is_directory=False):
            return
        path = posixpath.join(remote_dir, name)
        part = posixpath.join(posixpath.dirname(path), part_name())
        with self._explained(f"upload {os.path.join(local_dir, name)} to {path}"):
            local = LocalTransport(absolute(local_dir))
            local.stat(name)
            self._transport.make_directories(posixpath.dirname(path))
            self._transport.write(part, 0, local.read(name))
            self._transport.replace(part, path)

    def download_file(self, remote_file: str, local_file: PathLike) -> None:
        """Creates the local folder as needed. A failure leaves an existing file as it was."""
        with self._explained(f"download {remote_file} to {local_file}"):
            path = absolute(local_file)
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.writelines(self._transport.read(remote_file))

    def close(self) -> None:
        self._transport.close()

    @contextlib.contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except SyncError:
            raise
        except OSError as error:
            raise SyncError(f"Cannot {action} ({error}). Check both paths and their permissions.") from None


class FTPHandler(_Handler):
    """`ignore` is a file in .gitignore's syntax, or its lines. `tls` selects FTPS."""

    def __init__(
        self,
        server: str,
        username: str | None,
        password: str | None,
        port: int | None = None,
        ignore: PathLike | Iterable[str] | None = None,
        *,
        tls: bool = False,
        ca_file: str | None = None,
    ) -> None:
        remote = Remote("ftps" if tls else "ftp", ".", "", port, username, password, ca_file=ca_file)
        super().__init__(remote, server, ignore)


class SFTPHandler(_Handler):
    """`ignore` is a file in .gitignore's syntax, or its lines. The host's key must be known."""

    def __init__(
        self,
        server: str,
        username: str | None,
        password: str | None,
        port: int | None = None,
        ignore: PathLike | Iterable[str] | None = None,
        *,
        key_file: str | None = None,
        known_hosts: str | None = None,
    ) -> None:
        key_file, known_hosts = (path and os.fspath(path) for path in (key_file, known_hosts))
        super().__init__(Remote("sftp", ".", "", port, username, password, key_file, known_hosts), server, ignore)
