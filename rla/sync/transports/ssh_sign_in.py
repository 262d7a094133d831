"""Signs in over an SSH connection whose host is already trusted."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Generator
from pathlib import Path
from typing import Any

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from rla.errors import SignInError
from rla.sync.transports.ssh_config import Host

_KEY_CLASSES: dict[Any, Any] = {
    rsa.RSAPrivateKey: paramiko.RSAKey,
    ec.EllipticCurvePrivateKey: paramiko.ECDSAKey,
    ed25519.Ed25519PrivateKey: paramiko.Ed25519Key,
}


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
    raise SignInError(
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
        raise SignInError(f"Cannot read the key {path} ({error.strerror}). Check REMOTE_SETTING.key_file.") from None
    load: Any = serialization.load_ssh_private_key if b"OPENSSH PRIVATE" in data else serialization.load_pem_private_key
    key: Any = None
    for secret in (None, *([passphrase.encode()] if passphrase else [])):
        with contextlib.suppress(TypeError, ValueError, UnsupportedAlgorithm):
            key = key or load(data, secret)
    if key is None:
        remedy = "Name the private key, in OpenSSH or PEM format."
        if b"OPENSSH PRIVATE" in data or b"ENCRYPTED" in data:
            remedy = "Give its passphrase as REMOTE_SETTING.password, or use the SSH agent instead."
        raise SignInError(f"The key {path} cannot be used. {remedy}")
    for kind, key_class in _KEY_CLASSES.items():
        if isinstance(key, kind):
            text = key.private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
            )
            return key_class.from_private_key(io.StringIO(text.decode()))
    raise SignInError(
        f"{path} is a DSA key or another kind that SSH no longer accepts. Make one with: ssh-keygen -t ed25519"
    )
