"""What `~/.ssh` says about a host, for paramiko: how to reach it, and which keys it may show."""

from __future__ import annotations

import fnmatch
import getpass
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import paramiko

from rla.errors import SignInError
from rla.sync.remote import Address, parse_address
from rla.sync.transports.child import output_of
from rla.sync.transports.openssh import Settings, parse_settings
from rla.sync.transports.ssh_errors import BadHostKeyError
from rla.text.decoding import decode_text

_DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


class Host(NamedTuple):
    name: str
    port: int
    username: str
    #: The name under which its key is listed.
    key_name: str
    key_files: list[Path]
    known_hosts: list[Path]
    jumps: list[Address]
    proxy_command: str | None


def look_up(address: Address, timeout: float) -> Host:
    options = _options(address, timeout)

    def first(key: str) -> str | None:
        value = next(iter(options.get(key, ())), None)
        return None if value == "none" else value

    name, port = first("hostname") or address.host, address.port or int(first("port") or 22)
    username = address.username or first("user") or getpass.getuser()
    tokens = {"h": name, "n": address.host, "p": str(port), "r": username, "d": os.path.expanduser("~"), "%": "%"}

    def expand(text: str, quote: bool = False) -> str:
        return re.sub(r"%([hnprd%])", lambda match: (shlex.quote if quote else str)(tokens[match[1]]), text)

    def paths(texts: list[str]) -> list[Path]:
        return list(dict.fromkeys(Path(os.path.expanduser(expand(text))) for text in texts))

    # ssh prints its own defaults too, under a home that ignores $HOME.
    listed = (first("userknownhostsfile") or "").split()
    own_files = [] if [os.path.basename(text) for text in listed] == ["known_hosts", "known_hosts2"] else listed
    command, jumps = first("proxycommand"), first("proxyjump")
    return Host(
        name=name,
        port=port,
        username=username,
        key_name=first("hostkeyalias") or (name if port == 22 else f"[{name}]:{port}"),
        key_files=paths(options.get("identityfile") or list(_DEFAULT_KEYS)),
        known_hosts=paths(
            [*(text for text in own_files if text != os.devnull), "~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts"]
        ),
        jumps=[parse_address(jump.removeprefix("ssh://")) for jump in jumps.split(",")] if jumps else [],
        proxy_command=command and expand(command, quote=True),
    )


def _options(address: Address, timeout: float) -> Settings:
    config = Path(os.path.expanduser("~/.ssh/config"))
    if not config.is_file():
        return {}
    try:
        if not shutil.which("ssh"):
            found = paramiko.SSHConfig.from_path(str(config)).lookup(address.host)
            return {key: value if isinstance(value, list) else [value] for key, value in found.items()}
        # ssh itself, because paramiko does not follow Include.
        user = ["-l", address.username] if address.username else []
        command = ["ssh", "-G", "-F", str(config), *user, "--", address.host]
        output, reason = _output_of(command, timeout)
    except (subprocess.SubprocessError, paramiko.SSHException, OSError) as error:
        output, reason = "", str(error)
    if not output:
        raise SignInError(
            f"{config} cannot be read for {address.host}: {reason.strip()}. Check it with: ssh -G {address.host}"
        )
    return parse_settings(output)


def _output_of(command: list[str], timeout: float) -> tuple[str, str]:
    if os.name == "posix":
        return output_of(command, timeout)  # a `Match exec` may try to prompt
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, check=False)
    return os.fsdecode(result.stdout), os.fsdecode(result.stderr)


class _Line(NamedTuple):
    marker: str
    key_type: str
    key: str
    file: Path
    number: int


class KnownKeys:
    """What known_hosts files say about one host.

    Read here, because paramiko gives up on a file with one marked line and knows no wildcards.
    """

    def __init__(self, name: str, files: list[Path]) -> None:
        self._name, self._files = name, files
        self._lines = [line for file in files for line in _lines_for(name, file)]

    def preferred(self, offered: Sequence[str]) -> list[str]:
        """The key types in the order in which to ask for them: the known ones first."""
        known = {line.key_type for line in self._lines if not line.marker}
        return sorted(offered, key=lambda kind: ("ssh-rsa" if kind.startswith("rsa-sha2") else kind) not in known)

    def check(self, key: Any) -> None:
        shown = f"{key.get_name()} {key.fingerprint}"
        same = [line for line in self._lines if line.key == key.get_base64()]
        if revoked := next((line for line in same if line.marker == "@revoked"), None):
            raise BadHostKeyError(
                f"The key of {self._name} ({shown}) is revoked in {revoked.file}, line {revoked.number}. "
                "Ask its administrator."
            )
        if any(not line.marker for line in same):
            return
        if other := next((line for line in self._lines if not line.marker), None):
            raise BadHostKeyError(
                f"The key of {self._name} has changed: it now shows {shown}, which is not the one in {other.file}, "
                f"line {other.number}. Someone may be impersonating it. "
                "If its administrator confirms the change, run:\n"
                f"  ssh-keygen -f {shlex.quote(str(other.file))} -R {shlex.quote(self._name)}"
            )
        file = self._files[0]
        make_folder = "" if file.parent.is_dir() else f"mkdir -p -m 700 {shlex.quote(str(file.parent))} && "
        line = shlex.quote(f"{self._name} {key.get_name()} {key.get_base64()}")
        raise SignInError(
            f"The host {self._name} is not known. Its key is {shown}. If that is right, trust it with:\n"
            f"  {make_folder}printf '\\n%s\\n' {line} >> {shlex.quote(str(file))}"
        )


def _lines_for(name: str, file: Path) -> Iterator[_Line]:
    try:
        data = file.read_bytes()
    except OSError:
        return
    for number, line in enumerate(decode_text(data).splitlines(), 1):
        words = line.split()
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) >= 3 and not words[0].startswith("#") and _matches(name.lower(), words[0]):
            yield _Line(marker, words[1], words[2], file, number)


def _matches(name: str, patterns: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            return bool(paramiko.HostKeys.hash_host(name, patterns) == patterns)
        except (ValueError, AssertionError):
            return False
    # Square brackets surround a host that has a port; they are no character class.
    hits = [
        text for text in patterns.lower().split(",") if fnmatch.fnmatchcase(name, text.lstrip("!").replace("[", "[[]"))
    ]
    return bool(hits) and not any(text.startswith("!") for text in hits)
