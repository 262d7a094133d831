"""Signs in to an SFTP server: by the system's ssh, or by paramiko, which alone can give a password.

Each can do what the other cannot. paramiko knows no certificates or shared connections. ssh refuses a key file that
others may read, or a user whom /etc/passwd lacks, as in many containers. So if one fails, the other is tried.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable

from rla.errors import SignInError, SyncError
from rla.sync.remote import Remote
from rla.sync.transports.openssh import OpenSshChannel
from rla.sync.transports.sftp_client import Channel, SftpClient
from rla.sync.transports.ssh_errors import BadHostKeyError, DeniedError, NoSftpError, SilenceError, UnusableKeyError

Way = Callable[[Remote], Channel]

#: By remote. Servers ban addresses that keep failing to sign in, even if each failure is followed by a success.
_last_worked: dict[str, Way] = {}


def open_client(remote: Remote) -> SftpClient:
    errors: dict[Way, SyncError] = {}
    for way in _ways(remote):
        try:
            client = SftpClient(way(remote), remote)
        except (BadHostKeyError, NoSftpError):
            raise
        except SyncError as error:
            # ssh also waits for a master or an agent that hangs. paramiko needs neither.
            if isinstance(error, SilenceError) and way is _paramiko:
                raise
            errors[way] = error
        else:
            _last_worked[repr(remote)] = way
            return client
    raise _most_telling(remote, errors.get(OpenSshChannel), errors[_paramiko])


def _ways(remote: Remote) -> list[Way]:
    if os.name != "posix" or not shutil.which("ssh"):
        return [_paramiko]
    usual: Way = _paramiko if remote.password else OpenSshChannel
    if _last_worked.get(repr(remote), usual) is _paramiko:
        return [_paramiko, OpenSshChannel]
    return [OpenSshChannel, _paramiko]


def _paramiko(remote: Remote) -> Channel:
    from rla.sync.transports.paramiko_ssh import ParamikoChannel

    return ParamikoChannel(remote)


def _most_telling(remote: Remote, of_ssh: SyncError | None, of_paramiko: SyncError) -> SyncError:
    if of_ssh is None or remote.password or isinstance(of_paramiko, UnusableKeyError):
        return of_paramiko
    # paramiko got further, or has the fingerprint of an unknown host.
    if isinstance(of_paramiko, SignInError) and not isinstance(of_ssh, DeniedError | SilenceError):
        return of_paramiko
    return of_ssh
