"""An SFTP channel by paramiko, through any jump hosts. Each host's key is checked before signing in to it."""

from __future__ import annotations

import contextlib
import io
import logging
import os
import socket
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from rla.errors import ConnectionLostError, SignInError, SyncError
from rla.sync.remote import Address, Remote
from rla.sync.transports.child import Child
from rla.sync.transports.openssh import MAX_JUMPS
from rla.sync.transports.ssh_config import Host, KnownKeys, look_up
from rla.sync.transports.ssh_errors import DeniedError, UnusableKeyError, no_subsystem, silence
from rla.sync.transports.watchdog import Watchdog

_WINDOW_BYTES = 32 << 20

# paramiko logs a traceback for each dropped connection; here each becomes one error.
_LOG_CHANNEL = "rla.ssh"
logging.getLogger(_LOG_CHANNEL).addHandler(logging.NullHandler())
logging.getLogger(_LOG_CHANNEL).propagate = False
_READ_AHEAD_BYTES = 1 << 19
_KEY_CLASSES: dict[Any, Any] = {
    rsa.RSAPrivateKey: paramiko.RSAKey,
    ec.EllipticCurvePrivateKey: paramiko.ECDSAKey,
    ed25519.Ed25519PrivateKey: paramiko.Ed25519Key,
}


class ParamikoChannel:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._transports: list[Any] = []
        route = _route(Address(remote.host, remote.port, remote.username), remote.timeout, depth=0)
        self._socket = WatchedSocket(route[0], remote.timeout)
        self.watchdog = self._socket.watchdog
        try:
            with self._explained():
                self._secure(self._socket, route[0], is_jump=len(route) > 1)
                for host in route[1:]:
                    tunnel = self._transports[-1].open_channel("direct-tcpip", (host.name, host.port), ("127.0.0.1", 0))
                    self._secure(tunnel, host, is_jump=host is not route[-1])
                self._channel = self._open_subsystem()
        except BaseException:
            self.close()
            raise

    def send(self, data: memoryview) -> int:
        try:
            # It takes one packet's worth at a time.
            sent: int = self._channel.send(bytes(data[: self._channel.out_max_packet_size]))
        except paramiko.SSHException:
            raise EOFError from None
        if not sent:
            raise EOFError
        return sent

    def recv_into(self, buffer: memoryview) -> int:
        try:
            data = self._channel.recv(len(buffer))
        except paramiko.SSHException:
            raise EOFError from None
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._socket.close()
        for transport in reversed(self._transports):
            with contextlib.suppress(OSError, EOFError):
                transport.close()

    def failure(self) -> SyncError:
        self.close()
        return ConnectionLostError(
            f"The SFTP connection to {self._remote.host} failed (closed by the server). Check that the server is up."
        )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with self.watchdog.expecting():
                yield
        except (paramiko.SSHException, EOFError, OSError) as error:
            if self.watchdog.has_timed_out:
                raise silence(self._remote) from None
            if isinstance(error, SyncError):
                raise
            raise ConnectionLostError(
                f"The SFTP connection to {self._remote.host} failed ({str(error) or 'closed by the server'}). "
                "Check that the server is up and that the port is its SSH port."
            ) from None

    def _open_subsystem(self) -> Any:
        channel = self._transports[-1].open_session()
        try:
            channel.invoke_subsystem("sftp")
        except paramiko.SSHException:
            if self._transports[-1].is_active():
                raise no_subsystem(self._remote) from None
            raise
        return channel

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


class WatchedSocket:
    """The connection's socket or proxy process, which the watchdog closes.

    paramiko's own timeouts miss several waits, such as a full send buffer. Closing the socket ends them all.
    """

    def __init__(self, host: Host, timeout: float) -> None:
        self._proxy: Child | None = None
        try:
            self._inner = self._open(host, timeout)
        except (OSError, UnicodeError) as error:
            raise ConnectionLostError(
                f"Cannot reach {host.name}, port {host.port} ({error}). "
                "Check REMOTE_SETTING's ftp_server and port, and the network."
            ) from None
        self._read_ahead = io.BytesIO()
        #: paramiko asks a socket for this.
        self._closed = False
        self.watchdog = Watchdog(timeout, self.close)

    def send(self, data: bytes) -> int:
        sent: int = self._inner.send(data)
        self.watchdog.note_traffic()
        return sent

    def recv(self, size: int) -> bytes:
        # paramiko reads each packet in two small calls, and each system call hands over the GIL.
        if data := self._read_ahead.read(size):
            return data
        # The `recv` of paramiko's proxy process would wait for all that is asked.
        self._read_ahead = io.BytesIO(
            self._inner.recv(_READ_AHEAD_BYTES if isinstance(self._inner, socket.socket) else size)
        )
        self.watchdog.note_traffic()
        return self._read_ahead.read(size)

    def settimeout(self, seconds: float) -> None:
        self._inner.settimeout(seconds)

    def close(self) -> None:
        self._closed = True
        self.watchdog.stop()
        if self._proxy:
            self._proxy.close()
            return
        with contextlib.suppress(OSError, AttributeError):
            self._inner.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(OSError):
            self._inner.close()

    def _open(self, host: Host, timeout: float) -> Any:
        if not host.proxy_command:
            connection = socket.create_connection((host.name, host.port), timeout)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection
        if os.name != "posix":
            return paramiko.ProxyCommand(host.proxy_command)
        self._proxy = Child(["/bin/sh", "-c", f"exec {host.proxy_command}"])
        return self._proxy.socket


def sign_in(transport: Any, host: Host, key_file: str | None, password: str | None, is_jump: bool) -> None:
    """What was configured comes first: a server hangs up after a few failures. No jump host gets the password."""
    tried: list[str] = []

    def attempt(label: str, method: Any, credential: Any) -> bool:
        if not transport.is_authenticated() and transport.is_active():
            tried.append(label)
            with contextlib.suppress(paramiko.SSHException):
                method(host.username, credential)
        return bool(transport.is_authenticated())

    if key_file and attempt(key_file, transport.auth_publickey, load_key(Path(key_file), password)):
        return
    if password and not is_jump and attempt("the password", transport.auth_password, str(password)):
        return
    with contextlib.closing(_other_keys(host)) as keys:
        if any(attempt(label, transport.auth_publickey, key) for label, key in keys):
            return
    raise DeniedError(
        f"{host.key_name} did not let {host.username} sign in (tried: {', '.join(dict.fromkeys(tried)) or 'nothing'}). "
        "Check REMOTE_SETTING's username and its password or key_file, or add a key to the SSH agent."
    )


def _other_keys(host: Host) -> Generator[tuple[str, Any], None, None]:
    for path in host.key_files:
        with contextlib.suppress(SignInError):
            yield str(path), load_key(path, None)
    with contextlib.suppress(paramiko.SSHException, OSError), contextlib.closing(paramiko.Agent()) as agent:
        for key in agent.get_keys():
            yield "the SSH agent", key


def load_key(path: Path, passphrase: str | None) -> Any:
    """Through `cryptography`, which unlike paramiko reads PKCS#8 and says what is wrong."""
    try:
        data = path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    except OSError as error:
        raise UnusableKeyError(
            f"Cannot read the key {path} ({error.strerror}). Check REMOTE_SETTING.key_file."
        ) from None
    load: Any = serialization.load_ssh_private_key if b"OPENSSH PRIVATE" in data else serialization.load_pem_private_key
    key: Any = None
    for secret in (None, *([passphrase.encode()] if passphrase else [])):
        with contextlib.suppress(TypeError, ValueError, UnsupportedAlgorithm):
            key = key or load(data, secret)
    if key is None:
        remedy = "Name the private key, in OpenSSH or PEM format."
        if b"OPENSSH PRIVATE" in data or b"ENCRYPTED" in data:
            remedy = "Give its passphrase as REMOTE_SETTING.password, or use the SSH agent instead."
        raise UnusableKeyError(f"The key {path} cannot be used. {remedy}")
    for kind, key_class in _KEY_CLASSES.items():
        if isinstance(key, kind):
            text = key.private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
            )
            return key_class.from_private_key(io.StringIO(text.decode()))
    raise UnusableKeyError(
        f"{path} is a DSA key or another kind that SSH no longer accepts. Make one with: ssh-keygen -t ed25519"
    )
