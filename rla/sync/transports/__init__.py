"""The few file operations that mirroring needs, over SFTP, FTP or a folder."""

from __future__ import annotations

from pathlib import Path

from rla.sync.remote import Remote
from rla.sync.transports.base import Transport
from rla.sync.transports.local import LocalTransport


def connect(remote: Remote) -> Transport:
    """By the configured protocol and no other."""
    if remote.protocol == "local":
        return LocalTransport.mounted(Path(remote.root))
    if remote.protocol == "sftp":
        from rla.sync.transports.sftp import SftpTransport
        from rla.sync.transports.sign_in import open_client

        return SftpTransport(open_client(remote), remote.root)
    from rla.sync.transports.ftp import FtpTransport

    return FtpTransport(remote)
