"""What `~/.ssh/config` says about a host."""

from __future__ import annotations

import getpass
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import paramiko

from rla.errors import SignInError
from rla.sync.remote import Address, parse_address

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


def _options(address: Address, timeout: float) -> dict[str, list[str]]:
    config = Path(os.path.expanduser("~/.ssh/config"))
    if not config.is_file():
        return {}
    try:
        if not shutil.which("ssh"):
            found = paramiko.SSHConfig.from_path(str(config)).lookup(address.host)
            return {key: value if isinstance(value, list) else [value] for key, value in found.items()}
        # ssh itself, because paramiko does not follow Include.
        command = [
            "ssh",
            "-G",
            "-F",
            str(config),
            *(["-l", address.username] if address.username else []),
            "--",
            address.host,
        ]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, check=True)
    except (subprocess.SubprocessError, paramiko.SSHException, OSError) as error:
        reason = os.fsdecode(getattr(error, "stderr", None) or str(error)).strip()
        raise SignInError(
            f"{config} cannot be read for {address.host}: {reason}. Check it with: ssh -G {address.host}"
        ) from None
    options: dict[str, list[str]] = {}
    for line in os.fsdecode(result.stdout).splitlines():
        key, _, value = line.partition(" ")
        options.setdefault(key, []).append(value)
    return options
