"""Opens an FTP or FTPS control connection. With FTPS, nothing private is sent before the certificate is verified."""

from __future__ import annotations

import ftplib
import socket
import ssl
from typing import Any

from rla.errors import ConnectionLostError, SignInError
from rla.sync.remote import Remote
from rla.text.redaction import redact


class _SessionReusingFtp(ftplib.FTP_TLS):
    """vsftpd and others accept a data connection only if it resumes the control connection's TLS session."""

    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> tuple[socket.socket, int | None]:
        connection, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        control: Any = self.sock
        return self.context.wrap_socket(connection, server_hostname=self.host, session=control.session), size


def open_control(remote: Remote) -> ftplib.FTP:
    ftp = _SessionReusingFtp(context=_context(remote)) if remote.protocol == "ftps" else ftplib.FTP()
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


def _context(remote: Remote) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=remote.ca_file)
    except OSError as error:
        raise SignInError(
            f"Cannot read the certificate {remote.ca_file} ({error}). REMOTE_SETTING.ca_file must be a PEM file."
        ) from None
