"""The keys rla knows, their defaults, and how each given value is read.

A reader gets text, a Python value or a list, and raises ValueError with what it expected.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rla.errors import did_you_mean
from rla.text.redaction import keep_secret

VIEW_NAMES = ("stdout", "log", "csv", "json", "tensorboard")
#: The top-level folders of a data root.
KINDS = ("log", "code", "checkpoint", "results", "tmp_data", "hyperparameter", "archive_tester")


class Entry(NamedTuple):
    """A key and its value, whether it came from a file or a dict."""

    key: Any
    where: str
    #: A scalar as it was typed, a list of those, or None.
    value: Any
    #: The entries of a mapping; None for anything else.
    children: Callable[[], list[Entry]] | None
    #: The value with YAML's usual types, for keys that rla does not know.
    plain: Callable[[], Any]


def entries_of(mapping: Mapping[Any, Any]) -> list[Entry]:
    def entry(key: Any, value: Any) -> Entry:
        children = (lambda: entries_of(value)) if isinstance(value, Mapping) else None
        return Entry(key, "the config dict", value, children, lambda: value)

    return [entry(key, value) for key, value in mapping.items()]


class Setting(NamedTuple):
    read: Callable[[Any], Any]
    default: Any = None
    is_credential: bool = False


def _text(value: Any) -> str:
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, str | int | float):
        return str(value)
    raise ValueError(f"must be a single value, not a {type(value).__name__}.")


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return [_text(item) for item in items if item is not None and item != ""]


def one_of(*choices: str, **aliases: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        word = _text(value).strip().lower()
        if (word := aliases.get(word, word)) not in choices:
            raise ValueError(f"cannot be {_text(value)[:80]!r}.{did_you_mean(word, choices)}")
        return word

    return read


def _some_of(*choices: str, **aliases: str) -> Callable[[Any], list[str]]:
    def read(value: Any) -> list[str]:
        words = [word for item in _texts(value) for word in re.split(r"[\s,;]+", item) if word]
        return list(dict.fromkeys(map(one_of(*choices, **aliases), words)))

    return read


read_views = _some_of(*VIEW_NAMES, tb="tensorboard", console="stdout")
read_kinds = _some_of(*KINDS, archive="archive_tester", checkpoints="checkpoint", logs="log")


def switch(value: Any) -> bool:
    word = _text(value).strip().lower()
    if word not in {"true", "yes", "on", "y", "1", "false", "no", "off", "n", "0"}:
        raise ValueError(f"must be true or false, not {_text(value)!r}.")
    return word in {"true", "yes", "on", "y", "1"}


def _port(value: Any) -> int:
    word = _text(value).strip()
    if not re.fullmatch(r"[0-9]{1,5}", word) or not 0 < int(word) < 65536:
        raise ValueError(f"must be a whole number from 1 to 65535, not {word!r}.")
    return int(word)


def _above_zero(value: Any) -> float:
    word = _text(value).strip()
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", word) or not float(word):
        raise ValueError(f"must be a number above 0, such as 10 or 0.5, not {word!r}.")
    return float(word)


Section = dict[str, "Setting | Section"]

SCHEMA: Section = {
    "PROJECT_TYPE": {"backup_code_by": Setting(one_of("source", "lib"), "source")},
    "BACKUP_CONFIG": {
        "backup_code_dir": Setting(_texts),
        "lib_dir": Setting(_text),
        "ignore_code_paths": Setting(_texts),
        "max_file_mb": Setting(_above_zero, 10.0),
    },
    "LOG_USED": Setting(read_views, VIEW_NAMES),
    "DL_FRAMEWORK": Setting(one_of("torch", "tensorflow", pytorch="torch", tf="tensorflow")),
    "SYSTEM_METRICS": Setting(switch, True),
    "CAPTURE_OUTPUT": Setting(switch, True),
    "SEND_LOG_FILE": Setting(switch, False),
    "REMOTE_SETTING": {
        "ftp_server": Setting(_text),
        "port": Setting(_port),
        "username": Setting(_text, is_credential=True),
        "password": Setting(lambda value: keep_secret(_text(value)), is_credential=True),
        "remote_data_root": Setting(_text),
        "remote_log_root": Setting(_text),
        "file_transfer_protocol": Setting(one_of("sftp", "ftp", "ftps", "local")),
        "key_file": Setting(_text),
        "known_hosts": Setting(_text),
        "ca_file": Setting(_text),
        "kinds": Setting(read_kinds, KINDS),
        "ignore": Setting(_texts),
        "interval_seconds": Setting(_above_zero, 60.0),
        "timeout_seconds": Setting(_above_zero, 20.0),
        "exit_seconds": Setting(_above_zero, 30.0),
    },
}
