"""One SSH connection, through any jump hosts, with every host's key checked."""

from __future__ import annotations

import contextlib
import logging
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import paramiko

from rla.errors import ConnectionLostError, SignInError, SyncError
from rla.sync.remote import Address, Remote
from rla.sync.transports.host_keys import KnownKeys
from rla.sync.transports.ssh_config import Host, look_up
from rla.sync.transports.ssh_sign_in import sign_in
from rla.sync.transports.watchdog import WatchedSocket

MAX_JUMPS = 8
_WINDOW_BYTES = 32 << 20

# paramiko logs a traceback for each dropped connection; here each becomes one error.
_LOG_CHANNEL = "rla.ssh"
logging.getLogger(_LOG_CHANNEL).addHandler(logging.NullHandler())
logging.getLogger(_LOG_CHANNEL).propagate = False


class SshConnection:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._transports: list[Any] = []
        route = _route(Address(remote.host, remote.port, remote.username), remote.timeout, depth=0)
        self._socket = WatchedSocket(_open_socket(route[0], remote.timeout), remote.timeout)
        try:
            with self.guard():
                self._secure(self._socket, route[0], is_jump=len(route) > 1)
                for host in route[1:]:
                    tunnel = self._transports[-1].open_channel("direct-tcpip", (host.name, host.port), ("127.0.0.1", 0))
                    self._secure(tunnel, host, is_jump=host is not route[-1])
        except BaseException:
            self.close()
            raise

    def open_sftp(self) -> Any:
        with self.guard():
            return paramiko.SFTPClient.from_transport(self._transports[-1])

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """Puts a deadline on silence, and tells a lost connection from a refused request."""
        try:
            with self._socket.expecting():
                yield
        except (paramiko.SSHException, paramiko.SFTPError, EOFError, OSError) as error:
            remote = self._remote
            if self._socket.has_timed_out:
                raise ConnectionLostError(
                    f"{remote.host} did not answer for {remote.timeout:g} s. "
                    "Try again, or raise REMOTE_SETTING.timeout_seconds."
                ) from None
            is_refusal = isinstance(error, OSError) and all(transport.is_active() for transport in self._transports)
            if isinstance(error, SyncError) or (is_refusal and "Socket is closed" not in str(error)):
                raise
            raise ConnectionLostError(
                f"The SFTP connection to {remote.host} failed ({str(error) or 'closed by the server'}). "
                "Check that the server is up and that the port is its SSH port."
            ) from None

    def close(self) -> None:
        self._socket.close()
        for transport in reversed(self._transports):
            with contextlib.suppress(OSError, EOFError):
                transport.close()

    def _secure(self, channel: Any, host: Host, is_jump: bool) -> None:
        remote = self._remote
        transport = paramiko.Transport(channel, default_window_size=_WINDOW_BYTES)
        self._transports.append(transport)
        transport.set_log_channel(_LOG_CHANNEL)
        transport.banner_timeout = transport.handshake_timeout = transport.auth_timeout = 2 * remote.timeout
        own_file = [Path(remote.known_hosts)] if remote.known_hosts else []
        known = KnownKeys(host.key_name, own_file + host.known_hosts if is_jump else own_file or host.known_hosts)
        options = transport.get_security_options()
        options.key_types = known.preferred(options.key_types)
        # GCM needs no separate checksum, which saves a third of the time per byte.
        options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)
        transport.start_client()
        known.check(transport.get_remote_server_key())
        sign_in(transport, host, remote.key_file, remote.password, is_jump)


def _route(address: Address, timeout: float, depth: int) -> list[Host]:
    """The hosts to pass through, ending with this one."""
    if depth > MAX_JUMPS:
        raise SignInError(f"The ProxyJump settings for {address.host} go round in a circle. Check ~/.ssh/config.")
    host = look_up(address, timeout)
    if not host.jumps:
        return [host]
    first, *others = host.jumps
    return [*_route(first, timeout, depth + 1), *(look_up(jump, timeout) for jump in others), host]


def _open_socket(host: Host, timeout: float) -> Any:
    try:
        if host.proxy_command:
            return paramiko.ProxyCommand(host.proxy_command)
        connection = socket.create_connection((host.name, host.port), timeout)
    except (OSError, UnicodeError) as error:
        raise ConnectionLostError(
            f"Cannot reach {host.name}, port {host.port} ({error}). "
            "Check REMOTE_SETTING's ftp_server and port, and the network."
        ) from None
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection
