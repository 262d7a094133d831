"""Why an SSH connection failed, where that decides what is tried next or which message is shown."""

from __future__ import annotations

from rla.errors import ConnectionLostError, SignInError
from rla.sync.remote import Remote


class BadHostKeyError(SignInError):
    """It has changed, or is revoked."""


class DeniedError(SignInError):
    """The host is trusted, but accepted none of the credentials."""


class UnusableKeyError(SignInError):
    """The user's key cannot be read."""


class NoSftpError(SignInError):
    """The user has signed in, but what answers is not SFTP."""


class SilenceError(ConnectionLostError):
    """The server did not answer in time."""


def silence(remote: Remote) -> SilenceError:
    return SilenceError(
        f"{remote.host} did not answer for {remote.timeout:g} s. Try again, or raise REMOTE_SETTING.timeout_seconds."
    )


def no_subsystem(remote: Remote) -> NoSftpError:
    return NoSftpError(
        f"{remote.host} accepted the sign-in, but offers no SFTP. Use one that does, such as a transfer node."
    )
