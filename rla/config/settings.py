"""Checks entries against the schema and gives the rest of rla typed access to the result."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rla.config import hydra
from rla.config.schema import SCHEMA, Entry, Section, Setting, entries_of
from rla.errors import ConfigError, did_you_mean
from rla.text import notices

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None

MAX_WARNINGS = 200

_VARIABLE = r"(\$?)\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}"
_USE_PARAMS = "Pass hyper-parameters in params=, since config= is for rla's own settings."


class _UnknownKey(NamedTuple):
    """A key that its section does not know."""

    entry: Entry
    schema: Section
    prefix: str

    @property
    def key(self) -> str:
        # In `{password:abc}`, the missing space makes the password a part of the key.
        return re.split(r"[:=]", str(self.entry.key), maxsplit=1)[0]


#: What commands read, and `rla init` writes.
CONFIG_FILE = "rla_config.yaml"


class Config:
    """`values` has every known key, as the schema spells it, and the user's own keys."""

    def __init__(self, values: dict[str, Any], path: Path | None = None) -> None:
        self.values = values
        self.path = path

    @property
    def views(self) -> list[str]:
        return list(self.values["LOG_USED"])

    @property
    def framework(self) -> str | None:
        framework: str | None = self.values["DL_FRAMEWORK"]
        return framework

    @property
    def private_files(self) -> list[Path]:
        """Files that no snapshot or diff may contain."""
        files = [self.path] if self.path else []
        if key_file := self.values["REMOTE_SETTING"]["key_file"]:
            files.append(self.resolve(key_file))
        return files

    def resolve(self, path: str) -> Path:
        """A path in the config is relative to the config's folder."""
        return Path(hydra.full_path((self.path.parent if self.path else Path()) / os.path.expanduser(path)))


def default_config_file() -> str | None:
    return CONFIG_FILE if os.path.exists(CONFIG_FILE) else None


def load_config(source: ConfigSource = None) -> Config:
    path = None
    if source is None or isinstance(source, Mapping):
        entries = entries_of(hydra.resolved(source) if hydra.is_omegaconf(source) else source or {})
    elif isinstance(source, str | os.PathLike):
        from rla.config.private_file import read_entries

        path = Path(hydra.full_path(source)) if source else None
        entries = read_entries(path) if path else []
    else:
        raise ConfigError(f"The config must be a path, a dict or None, not a {type(source).__name__}. {_USE_PARAMS}")
    unknown_keys: list[_UnknownKey] = []
    values = _read_section(entries, SCHEMA, "", unknown_keys)
    _warn_of(unknown_keys, is_dict=path is None)
    _join_remote_roots(values["REMOTE_SETTING"], path)
    return Config(values, path)


def _read_section(
    entries: list[Entry], schema: Section, prefix: str, unknown_keys: list[_UnknownKey]
) -> dict[str, Any]:
    spellings = {name.casefold(): name for name in schema}
    given: dict[str, Entry] = {}
    unknown: dict[Any, Any] = {}
    for entry in entries:
        name = spellings.get(re.sub(r"[- ]", "_", str(entry.key).strip()).casefold())
        if name is None:
            unknown[entry.key] = entry.plain()
            unknown_keys.append(_UnknownKey(entry, schema, prefix))
        elif name in given:
            raise ConfigError(f"{entry.where}: {prefix}{name} is also set at {given[name].where}. Keep one.")
        else:
            given[name] = entry
    values: dict[str, Any] = {}
    for name, rule in schema.items():
        if isinstance(rule, Setting):
            values[name] = _read_setting(given.get(name), rule, prefix + name)
        else:
            values[name] = _read_section(_children(given.get(name), name, rule), rule, f"{name}.", unknown_keys)
    return values | unknown


def _children(entry: Entry | None, name: str, schema: Section) -> list[Entry]:
    if entry is None or entry.value is None or entry.value == "":
        return []
    if entry.children is None:
        raise ConfigError(f"{entry.where}: {name} must hold indented 'key: value' lines: {', '.join(schema)}.")
    return entry.children()


def _read_setting(entry: Entry | None, rule: Setting, name: str) -> Any:
    if entry is not None:
        try:
            value = _with_environment(entry.value, whole_only=rule.is_credential)
            if value is not None and value != "":
                return rule.read(value)
        except ValueError as error:
            raise ConfigError(f"{entry.where}: {name} {error}") from None
    return list(rule.default) if isinstance(rule.default, tuple) else rule.default


def _with_environment(value: Any, whole_only: bool) -> Any:
    if isinstance(value, list):
        return [_with_environment(item, whole_only) for item in value]
    # A password may well contain "${"; it is a reference only when that is all it is.
    if not isinstance(value, str) or "${" not in value or (whole_only and not re.fullmatch(_VARIABLE, value)):
        return value

    def substitute(match: re.Match[str]) -> str:
        escape, variable, fallback = match.groups()
        if escape:
            return match[0][1:]
        if variable not in os.environ and fallback is None:
            raise ValueError(
                f"needs the environment variable {variable}. Set it, or write ${{{variable}:-}} to allow none."
            )
        return os.environ.get(variable) or fallback or ""

    # Beyond the last brace, each unclosed reference would be followed to the end.
    end = value.rfind("}") + 1
    return re.sub(_VARIABLE, substitute, value[:end]) + value[end:]


def _warn_of(unknown_keys: list[_UnknownKey], is_dict: bool) -> None:
    """Keys of a dict that resemble no setting are most likely parameters, which wandb takes as `config=`."""
    parameters = []
    for unknown in unknown_keys[:MAX_WARNINGS]:
        hint = _hint(unknown)
        if is_dict and not unknown.prefix and hint.startswith(" Choose from"):
            parameters.append(unknown.key)
        else:
            notices.warn(
                f"{unknown.entry.where}: unknown key {unknown.prefix}{unknown.key} has no effect on rla.{hint}"
            )
    if parameters:
        subject = "key {} has" if len(parameters) == 1 else "keys {} have"
        listed = subject.format(notices.first_of(parameters))
        notices.warn(f"the config dict: unknown {listed} no effect on rla. {_USE_PARAMS}")
    if len(unknown_keys) > MAX_WARNINGS:
        notices.warn(f"the config has {len(unknown_keys) - MAX_WARNINGS:,} more unknown keys.")


def _hint(unknown: _UnknownKey) -> str:
    homes = {name: f"under {top}" for top, rule in SCHEMA.items() if isinstance(rule, dict) for name in rule}
    homes |= dict.fromkeys(SCHEMA, "at the top level")
    if unknown.key != str(unknown.entry.key):
        return " Put a colon and a space after the key."
    if unknown.key in homes:
        return f" It belongs {homes[unknown.key]}: check the indentation."
    return did_you_mean(unknown.key, unknown.schema)


def _join_remote_roots(remote: dict[str, Any], path: Path | None) -> None:
    roots = {remote["remote_data_root"], remote["remote_log_root"]} - {None}
    if len(roots) > 1:
        raise ConfigError(
            f"{path or 'the config dict'}: remote_data_root and remote_log_root are one setting, "
            "but they differ. Keep one."
        )
    remote["remote_data_root"] = remote["remote_log_root"] = roots.pop() if roots else None
