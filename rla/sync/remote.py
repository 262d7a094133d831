"""Where the remote is and how to sign in: `REMOTE_SETTING`, checked as a whole."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from rla.config import KINDS, Config
from rla.errors import ConfigError
from rla.store.batches import user_task
from rla.store.paths import PathLike, RunPaths

_ADDRESS = re.compile(
    r"(?:(?P<user>[^:\s]+)@)?"
    r"(?:\[(?P<bracketed>[^-\]\s][^\]\s]*)\]|(?P<host>[^-\[:@/\s][^:@/\s]*))"
    r"(?::(?P<port>\d{1,5}))?"
)


class Address(NamedTuple):
    host: str
    port: int | None = None
    username: str | None = None


def parse_address(text: str) -> Address:
    """`host`, `host:port` or `user@host:port`."""
    if re.fullmatch(r"[0-9a-fA-F]*:[0-9a-fA-F:.]*:[0-9a-fA-F.]*", text):
        return Address(text)
    if not (match := _ADDRESS.fullmatch(text.strip())) or int(match["port"] or 1) > 65535:
        # Not quoted: a URL may hold a password.
        raise ConfigError(
            "REMOTE_SETTING.ftp_server must be a host name or address, such as lab.example.org. "
            "The protocol, password and folder have keys of their own."
        )
    return Address(match["bracketed"] or match["host"], int(match["port"]) if match["port"] else None, match["user"])


class Remote(NamedTuple):
    """Holds only JSON values, so that it can be handed to the worker process."""

    protocol: str
    root: str
    host: str = ""
    port: int | None = None
    username: str | None = None
    password: str | None = None
    key_file: str | None = None
    known_hosts: str | None = None
    ca_file: str | None = None
    kinds: Sequence[str] = KINDS
    ignore: Sequence[str] = ()
    timeout: float = 20.0
    #: Where all this was read from, for commands that rla suggests.
    config_file: str | None = None

    def __repr__(self) -> str:
        if self.protocol == "local":
            return self.root
        user, port = f"{self.username}@" if self.username else "", f":{self.port}" if self.port else ""
        root = self.root.lstrip("/") if self.root.startswith(("/", "~")) else f"~/{self.root}"
        return f"{self.protocol}://{user}{self.host}{port}/{root}"


def remote_of(config: Config) -> Remote:
    setting, where = config.values["REMOTE_SETTING"], config.path or "the config"
    server, root = setting["ftp_server"], setting["remote_data_root"]
    signs_in = any(setting[key] for key in ("username", "password", "port", "key_file"))
    protocol = setting["file_transfer_protocol"] or ("sftp" if server or signs_in else "local")
    if protocol != "local" and not server:
        raise ConfigError(f"There is no server to connect to. Set REMOTE_SETTING.ftp_server in {where}.")
    if not root:
        raise ConfigError(f"There is no remote folder for the runs. Set REMOTE_SETTING.remote_data_root in {where}.")
    if "://" in root:  # not quoted: a URL may hold a password
        raise ConfigError(
            f"REMOTE_SETTING.remote_data_root in {where} must be a folder. The server has keys of its own."
        )
    address = Address("") if protocol == "local" else parse_address(server)
    return Remote(
        protocol=protocol,
        root=str(config.resolve(root)) if protocol == "local" else root,
        host=address.host,
        port=setting["port"] or address.port,
        username=setting["username"] or address.username,
        password=setting["password"],
        kinds=setting["kinds"],
        ignore=setting["ignore"] or (),
        timeout=setting["timeout_seconds"],
        config_file=str(config.path) if config.path else None,
        **{key: setting[key] and str(config.resolve(setting[key])) for key in ("key_file", "known_hosts", "ca_file")},
    )


def command_for(verb: str, run: RunPaths, config_file: PathLike | None, *options: str) -> str:
    """The `rla push` or `rla pull` command that a message suggests. A batch's date stands for all its runs."""
    words = ["rla", verb]
    if config_file:
        words += ["--config", str(config_file)]
    words += ["--root", str(run.root), "--task", user_task(run), "--date", run.record_date]
    return shlex.join([*words, *options])
