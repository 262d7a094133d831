"""FTP and FTPS. Each sibling is a connection of its own."""

from __future__ import annotations

import contextlib
import errno
import ftplib
import posixpath
import socket
import ssl
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rla.errors import ConnectionLostError, SignInError, SyncError
from rla.sync.remote import Remote
from rla.sync.transports import ftp_listing
from rla.sync.transports.base import (
    CannotAppendError,
    Chunks,
    Entry,
    ServerTransport,
    Transport,
    check_count,
    check_name,
    part_name,
)
from rla.text.redaction import redact

MAX_LISTING_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 18
_COMMANDS_IN_FLIGHT = 16
_IDLE_SECONDS = 1.0
_FAILURES = (ftplib.Error, OSError, EOFError, UnicodeError)


class FtpTransport(ServerTransport):
    parallelism = 4
    reads_ranges = False

    def __init__(self, remote: Remote) -> None:
        super().__init__(remote.root)
        self._remote = remote
        self._ftp = open_control(remote)
        self._last_used = time.monotonic()
        self._code_for_missing: str | None = None
        self._has_mlsd = False
        with self._guard("."):
            with contextlib.suppress(ftplib.error_perm):
                self._has_mlsd = "MLST" in self._ftp.sendcmd("FEAT").upper()
            # Absolute, because listing changes the working directory.
            self._root = posixpath.join(self._ftp.pwd() or "/", self._root)

    def _list(self, folder: str) -> dict[str, Entry]:
        entries = self._entries(folder)
        if self._has_mlsd:
            return entries
        files = [name for name, entry in entries.items() if entry.type == "file"]
        stamps = self._stamps([posixpath.join(folder, name) for name in files])
        return entries | {name: entries[name]._replace(stamp=stamp) for name, stamp in zip(files, stamps, strict=True)}

    def _stat(self, path: str) -> Entry:
        with self._guard(path, may_be_missing=True):
            size = ftp_listing.parse_size(self._ask_size(path))
        return Entry("file", size, *self._stamps([path]))

    def _read(self, path: str, offset: int, size: int | None) -> Chunks:
        with self._guard(path, may_be_missing=True):
            self._ask_size(path)  # the cheaper way to learn that it is missing
            yield from self._receive(f"RETR {self._full(path)}", offset, size)

    def _write(self, path: str, offset: int, chunks: Iterable[bytes]) -> None:
        with self._guard(path):
            try:
                connection = self._open_data(f"STOR {self._full(path)}", offset)
            except (ftplib.error_perm, ftplib.error_temp) as error:
                if offset and not str(error).startswith("42"):
                    raise CannotAppendError from None
                raise
            with connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                try:
                    for chunk in chunks:
                        # Piece by piece, because the timeout of `sendall` covers the whole call.
                        for start in range(0, len(chunk), 1 << 16):
                            connection.sendall(memoryview(chunk)[start : start + (1 << 16)])
                    if isinstance(connection, ssl.SSLSocket):
                        connection.unwrap().close()
                except (ConnectionError, ssl.SSLError):
                    self._ftp.voidresp()  # the reason, such as a full disk
                    raise
            self._ftp.voidresp()

    def make_directory(self, folder: str) -> None:
        self._command("MKD", folder)

    def check_directory(self, folder: str) -> None:
        self._command("CWD", folder, may_be_missing=True)

    def rename(self, source: str, target: str) -> None:
        with self._guard(target):
            self._ftp.rename(self._full(source), self._full(target))

    def remove(self, path: str) -> None:
        self._command("DELE", path)

    def remove_directory(self, folder: str) -> None:
        self._command("CWD", posixpath.dirname(folder))
        self._command("RMD", folder)

    def set_stamp(self, path: str, stamp: int) -> None:
        for command in ("MFMT", "MDTM"):  # vsftpd knows only the second
            with self._guard(path), contextlib.suppress(ftplib.error_perm, ftplib.error_temp):
                self._ftp.voidcmd(f"{command} {ftp_listing.format_time(stamp)} {self._full(path)}")
                return

    def sibling(self) -> Transport:
        sibling = FtpTransport(self._remote)
        sibling._appending = self._appending
        return sibling

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self._ftp.sock:
                self._ftp.sock.shutdown(socket.SHUT_RDWR)
        self._ftp.close()

    def _entries(self, folder: str) -> dict[str, Entry]:
        # Not as an argument: some servers read that as a pattern, and list a missing folder as empty.
        self.check_directory(folder)
        if self._has_mlsd:
            parsed = map(ftp_listing.parse_mlsd, self._lines("MLSD", folder))
        else:
            parsed = map(ftp_listing.parse_list, self._lines("LIST -a", folder))
        return {check_name(name, folder): entry for name, entry in filter(None, parsed)}

    def _confirm_absent(self, path: str) -> None:
        """550 means "no such file", "not allowed" and "it failed" alike. Only the folder's listing tells which."""
        parent = self.parent_of(path)
        if parent is None:
            return
        try:
            entries = self._entries(parent)
        except FileNotFoundError:
            self._confirm_absent(parent)
            return
        except OSError as error:
            # A user need not be allowed to list what lies above the data root.
            if parent.partition("/")[0] == ".." and not isinstance(error, ConnectionLostError):
                return
            raise
        if posixpath.basename(self._full(path)) in entries:
            raise OSError(errno.EACCES, "the server lists it, but answers that it is missing")

    def _ask_size(self, path: str) -> str:
        """rclone answers 450 for a missing file. From other servers that means "busy", which says nothing."""
        try:
            return self._ftp.sendcmd(f"SIZE {self._full(path)}")[4:]
        except ftplib.error_temp as error:
            if str(error).startswith("450") and self._missing_code() == "450":
                raise ftplib.error_perm(f"550{str(error)[3:]}") from None
            raise

    def _missing_code(self) -> str:
        if self._code_for_missing is None:
            self._ftp.putcmd(f"SIZE {self._full(part_name())}")
            self._code_for_missing = self._ftp.getmultiline()[:3]
        return self._code_for_missing

    def _command(self, command: str, path: str, may_be_missing: bool = False) -> None:
        with self._guard(path, may_be_missing):
            self._ftp.voidcmd(f"{command} {self._full(path)}")

    def _revive(self) -> None:
        """Servers hang up on a connection that sat idle while a sibling moved a large file."""
        try:
            self._ftp.voidcmd("NOOP")
        except TimeoutError:
            raise
        except _FAILURES:
            self.close()
            self._ftp = open_control(self._remote)

    def _open_data(self, command: str, offset: int) -> socket.socket:
        try:
            return self._ftp.transfercmd(command, offset or None)
        except (ftplib.error_perm, ftplib.error_temp):
            # Some servers go on to answer for the unused data connection, which would shift every later reply.
            self.close()
            self._ftp = open_control(self._remote)
            raise

    def _receive(self, command: str, offset: int, size: int | None) -> Chunks:
        connection = self._open_data(command, offset)
        is_whole = False
        try:
            while size != 0 and not is_whole:
                chunk = connection.recv(_CHUNK_BYTES if size is None else min(size, _CHUNK_BYTES))
                size = None if size is None else size - len(chunk)
                is_whole = not chunk
                yield chunk
        except GeneratorExit:
            pass
        except BaseException:
            connection.close()
            raise
        if is_whole and isinstance(connection, ssl.SSLSocket):
            with contextlib.suppress(OSError):
                connection = connection.unwrap()
        connection.close()
        # After an early close, the server reports a failure that is none.
        with contextlib.suppress(*(() if is_whole else (ftplib.error_temp, ftplib.error_perm))):
            # vsftpd ends an empty listing with 226 even so.
            if "failed to open directory" in self._ftp.voidresp():
                raise ftplib.error_perm("550 Failed to open directory")

    def _lines(self, command: str, folder: str) -> Iterator[str]:
        data, count = bytearray(), 0
        with self._guard(folder), contextlib.closing(self._receive(command, 0, MAX_LISTING_BYTES)) as chunks:
            for chunk in chunks:
                data += chunk
                count += chunk.count(b"\n")
                check_count(count, folder)
        if len(data) >= MAX_LISTING_BYTES:
            raise SyncError(
                f"The listing of {folder} exceeds {MAX_LISTING_BYTES >> 20} MB. Move some of it on the server."
            )
        try:
            return filter(None, data.decode().replace("\r\n", "\n").split("\n"))
        except UnicodeDecodeError:
            raise SyncError(f"A name in {folder} on the remote is not UTF-8. Rename it there.") from None

    def _stamps(self, paths: Sequence[str]) -> Sequence[int]:
        """Asked for in batches, to spare a round trip per file."""
        stamps = []
        for start in range(0, len(paths), _COMMANDS_IN_FLIGHT):
            batch = paths[start : start + _COMMANDS_IN_FLIGHT]
            with self._guard(batch[0]):
                for path in batch:
                    self._ftp.putcmd(f"MDTM {self._full(path)}")
                replies = [self._ftp.getmultiline() for _ in batch]
                # Taken for a server without times, it would make a changed file look as it did before.
                if failure := next((reply for reply in replies if reply.startswith("4")), None):
                    raise ftplib.error_temp(failure)
            stamps += [ftp_listing.parse_time(reply[4:]) if reply.startswith("213") else 0 for reply in replies]
        return stamps

    @contextlib.contextmanager
    def _guard(self, path: str, may_be_missing: bool = False) -> Iterator[None]:
        if "\r" in path or "\n" in path:
            raise OSError(errno.EINVAL, "FTP cannot carry a name with a line break", path)
        try:
            if self._ftp.sock is None:
                raise EOFError
            if time.monotonic() - self._last_used > _IDLE_SECONDS:
                self._revive()
            try:
                yield
            finally:
                self._last_used = time.monotonic()
        except (SyncError, CannotAppendError):
            raise
        except _FAILURES as error:
            code = str(error)[:3] if isinstance(error, ftplib.error_perm | ftplib.error_temp) else "421"
            if not code.startswith("42"):
                number = errno.ENOENT if code == "550" and may_be_missing else errno.EIO
                raise OSError(number, str(error)) from None
            self.close()
            raise ConnectionLostError(
                f"The {self._remote.protocol} connection to {self._remote.host} failed "
                f"({str(error) or 'closed by the server'}). "
                "Check that the server is up and allows passive transfers."
            ) from None


class _SessionReusingFtp(ftplib.FTP_TLS):
    """vsftpd and others accept a data connection only if it resumes the control connection's TLS session."""

    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> tuple[socket.socket, int | None]:
        connection, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        control: Any = self.sock
        return self.context.wrap_socket(connection, server_hostname=self.host, session=control.session), size


def open_control(remote: Remote) -> ftplib.FTP:
    """A control connection. With FTPS, nothing private is sent before the certificate is verified."""
    ftp = _SessionReusingFtp(context=_tls_context(remote)) if remote.protocol == "ftps" else ftplib.FTP()
    where = f"{remote.host}, port {remote.port or 21}"
    try:
        ftp.connect(remote.host, remote.port or 21, remote.timeout)
        assert ftp.sock is not None
        ftp.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _sign_in(ftp, remote, where)
    except BaseException as error:
        ftp.close()
        if isinstance(error, SignInError) or not isinstance(error, (*ftplib.all_errors, UnicodeError)):
            raise
        raise ConnectionLostError(
            f"Cannot connect by {remote.protocol} to {where} ({redact(str(error)) or 'closed by the server'}). "
            "Check REMOTE_SETTING's ftp_server, port and file_transfer_protocol, and the network."
        ) from None
    return ftp


def _sign_in(ftp: ftplib.FTP, remote: Remote, where: str) -> None:
    try:
        if isinstance(ftp, ftplib.FTP_TLS):
            ftp.auth()
    except ssl.SSLCertVerificationError as error:
        raise SignInError(
            f"The certificate of {where} is not trusted ({error.verify_message}). "
            "If the server has its own, name that in REMOTE_SETTING.ca_file."
        ) from None
    except ftplib.error_perm as error:
        raise SignInError(
            f"{where} offers no TLS ({error}), so nothing was sent. Use sftp, or ftp to do without encryption."
        ) from None
    try:
        ftp.login(remote.username or "", remote.password or "")
    except (ftplib.error_perm, ValueError) as error:
        reply = str(error).replace(remote.password or "\0", "...")
        raise SignInError(
            f"{where} did not let {remote.username or 'anonymous'} sign in ({reply}). "
            "Check REMOTE_SETTING's username and password."
        ) from None
    if isinstance(ftp, ftplib.FTP_TLS):
        ftp.prot_p()
    # Never ASCII mode: it changes line endings, and some servers refuse SIZE and REST in it.
    ftp.voidcmd("TYPE I")


def _tls_context(remote: Remote) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=remote.ca_file)
    except OSError as error:
        raise SignInError(
            f"Cannot read the certificate {remote.ca_file} ({error}). REMOTE_SETTING.ca_file must be a PEM file."
        ) from None
    if remote.ca_file:
        # Since 3.13, Python demands extensions that a CA made with a plain `openssl req -x509` lacks.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
