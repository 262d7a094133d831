"""An SFTP channel through the system's `ssh -s`, so that all of the user's SSH set-up applies as it does to `sftp`."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence

from rla.errors import ConnectionLostError, SignInError, SyncError
from rla.sync.remote import Address, Remote, parse_address
from rla.sync.transports.child import Child, output_of
from rla.sync.transports.ssh_errors import BadHostKeyError, DeniedError, no_subsystem, silence
from rla.sync.transports.watchdog import Watchdog
from rla.text.notices import printable
from rla.text.redaction import redact

MAX_JUMPS = 8

#: These overrule the user's config, on every host of the route.
_OPTIONS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "NoHostAuthenticationForLocalhost=no",
    "UpdateHostKeys=no",
    # An open master is used, but none is started: other sessions would end with this one.
    "ControlMaster=no",
    "ControlPersist=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "RequestTTY=no",
    "LogLevel=ERROR",
)
# Before version 9.6, ssh puts such names into a ProxyCommand as they are.
_FOR_THE_SHELL = re.compile(r"""^-|[`'"$;&<>|(){}\n]""")

Settings = dict[str, list[str]]


class OpenSshChannel:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._address = Address(remote.host, remote.port, remote.username)
        options = _options(remote, self._address, (), depth=0)
        self._child = Child(["ssh", *options, "-s", *_destination(self._address), "sftp"])
        self._has_answered = False
        self.watchdog = Watchdog(remote.timeout, self.close)

    def send(self, data: memoryview) -> int:
        return self._child.socket.send(data)

    def recv_into(self, buffer: memoryview) -> int:
        size = self._child.socket.recv_into(buffer)
        self._has_answered |= size > 0
        return size

    def close(self) -> None:
        self.watchdog.stop()
        self._child.close()

    def failure(self) -> SyncError:
        self.watchdog.stop()
        words = self._child.last_words()
        if self._has_answered:
            return ConnectionLostError(
                f"The SFTP connection to {self._remote.host} failed ({_quoted(words)}). Check that the server is up."
            )
        return _refusal(self._remote, self._address, words)


def parse_settings(output: str) -> Settings:
    """Of `ssh -G`, which prints the whole config of a host."""
    settings: Settings = {}
    for line in output.splitlines():
        key, _, value = line.partition(" ")
        settings.setdefault(key, []).append(value)
    return settings


def _options(remote: Remote, address: Address, via: Sequence[str], depth: int) -> list[str]:
    """For the remote, at depth 0, or for a jump host. `via` is the jump hosts that come before that one."""
    if depth > MAX_JUMPS:
        raise SignInError(f"The ProxyJump settings for {remote.host} go round in a circle. Check ~/.ssh/config.")
    settings = _settings(remote, address, via)
    options = [*_OPTIONS, *_trust(remote, settings, is_jump=depth > 0), *_keys(remote, settings, is_jump=depth > 0)]
    # Of the ciphers that the user allows, these cost the least processor time.
    for listed in settings.get("ciphers", ()):
        options.append("Ciphers=" + ",".join(sorted(listed.split(","), key=lambda name: "gcm" not in name)))
    if "proxyjump" in settings:
        # ssh would start another ssh for the jump too, but pass none of these options on.
        *earlier, last = _jumps(address, settings)
        jump = parse_address(last.removeprefix("ssh://"))
        start = shlex.join(["ssh", *_options(remote, jump, earlier, depth + 1)])
        end = shlex.join(_destination(jump))
        options.append(f"ProxyCommand={_escaped(start)} -W '[%h]:%p' {_escaped(end)}")
        # The name of a master's socket may depend on ProxyJump.
        options += [f"ControlPath={_listed([path])}" for path in settings.get("controlpath", ())]
    return [f"-o{option}" for option in options]


def _jumps(address: Address, settings: Settings) -> list[str]:
    tokens = {"h": settings["hostname"][0], "n": address.host, "p": settings["port"][0], "r": settings["user"][0]}
    return re.sub(r"%([hnpr])", lambda match: tokens[match[1]], settings["proxyjump"][0]).split(",")


def _settings(remote: Remote, address: Address, via: Sequence[str]) -> Settings:
    jumps = [f"-oProxyJump={','.join(via)}"] if via else []
    try:
        output, words = output_of(["ssh", "-G", "-T", *jumps, *_destination(address)], remote.timeout)
    except TimeoutError:
        raise silence(remote) from None
    if not output:
        raise ConnectionLostError(
            f"ssh cannot read its settings for {address.host} ({_quoted(words)}). "
            f"Check them with: {shlex.join(['ssh', '-G', address.host])}"
        )
    return parse_settings(output)


def _trust(remote: Remote, settings: Settings, is_jump: bool) -> list[str]:
    """`known_hosts` alone vouches for the remote. For a jump host it is one more file."""
    own = [remote.known_hosts] if remote.known_hosts else []
    if own and not is_jump:
        options = [f"UserKnownHostsFile={os.devnull}", f"GlobalKnownHostsFile={_listed(own)}", "VerifyHostKeyDNS=no"]
        if "knownhostscommand" in settings:  # older versions do not know the option
            options.append("KnownHostsCommand=none")
        return options
    # The command that rla suggests for an unknown host writes to this one, whatever the user's config names.
    usual = os.path.expanduser("~/.ssh/known_hosts")
    system = " ".join(settings.get("globalknownhostsfile", ())).split()
    return [f"GlobalKnownHostsFile={_listed([*own, usual, *(path for path in system if path != 'none')])}"]


def _keys(remote: Remote, settings: Settings, is_jump: bool) -> list[str]:
    if not remote.key_file:
        return []
    own = f"IdentityFile={_listed([_escaped(remote.key_file)])}"
    if is_jump:
        # Naming one key would switch off the default ones.
        return [own, *(f"IdentityFile={_listed([path])}" for path in settings.get("identityfile", ()))]
    # Or the agent's keys would go first, and a server hangs up after a few failures.
    return [own, "IdentitiesOnly=yes"]


def _destination(address: Address) -> list[str]:
    if any(_FOR_THE_SHELL.search(name or "") for name in (address.host, address.username)):
        raise ConnectionLostError(
            "The host or user name has a character that ssh does not allow. "
            "Check REMOTE_SETTING's ftp_server and username."
        )
    words = []
    if address.port:
        words += ["-p", str(address.port)]
    if address.username:
        words += ["-l", address.username]
    return [*words, "--", address.host]


def _escaped(text: str) -> str:
    return text.replace("%", "%%")


def _listed(paths: Sequence[str]) -> str:
    """As ssh's config has them."""
    return " ".join('"' + re.sub(r'(["\\])', r"\\\1", path) + '"' for path in paths)


def _refusal(remote: Remote, address: Address, words: str) -> SyncError:
    """Why there never was a connection, from what ssh printed. Its messages are not translated."""
    pinned = [f"-oUserKnownHostsFile={remote.known_hosts}"] if remote.known_hosts else []
    by_hand = shlex.join(["ssh", *pinned, *(word for word in _destination(address) if word != "--")])
    if "REVOKED HOST KEY" in words or "revoked by file" in words:
        return BadHostKeyError(f"The key of {remote.host} or of a jump host is revoked. Ask its administrator.")
    if changed := re.search(r"Host key for (\S+) has changed", words):
        return _changed_key(changed[1], words)
    if "Host key verification failed" in words:
        unknown = re.search(r"host key is known for (\S+)", words)
        return SignInError(
            f"The host {unknown[1] if unknown else remote.host} is not known. "
            f"Sign in once by hand, and accept its key if the fingerprint is right:\n  {by_hand}"
        )
    if re.search(r"Permission denied \(|authentication failures", words):
        return DeniedError(
            f"{remote.host} did not let {remote.username or 'you'} sign in ({_quoted(words)}). "
            "Check REMOTE_SETTING's username and its password or key_file, or add a key to the SSH agent. "
            "rla never prompts, so if the site asks for a code, set ControlMaster, ControlPath and ControlPersist "
            f"for the host in ~/.ssh/config, and first run:\n  {by_hand}"
        )
    if "subsystem request failed" in words:
        return no_subsystem(remote)
    return ConnectionLostError(
        f"Cannot reach {remote.host} by SFTP ({_quoted(words)}). "
        "Check REMOTE_SETTING's ftp_server and port, the network, and any proxy in ~/.ssh/config."
    )


def _changed_key(name: str, words: str) -> BadHostKeyError:
    shown = re.search(r"SHA256:[\w+/]+", words)
    offending = re.search(r"Offending \S+ key in (.+):\d+", words)
    file = ["-f", offending[1]] if offending else []
    return BadHostKeyError(
        f"The key of {name} has changed: it now shows {shown[0] if shown else 'another'}. "
        "Someone may be impersonating it. If its administrator confirms the change, run:\n"
        f"  {shlex.join(['ssh-keygen', *file, '-R', name])}"
    )


def _quoted(words: str) -> str:
    """The last few lines. A proxy command may have printed anything."""
    lines = [line.strip(" .\r") for line in redact(words).split("\n") if line.strip("@ \r")]
    return printable("; ".join(lines[-4:])) or "closed by the server"
