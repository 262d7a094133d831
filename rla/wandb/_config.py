"""`wandb.config` and `wandb.summary`: dicts whose keys are attributes too, and whose changes reach the run."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

from rla.errors import ConfigError
from rla.store.params import fields_of

#: wandb reads it by itself, and scripts count on its values.
DEFAULTS_FILE = "config-defaults.yaml"
MAX_FILE_BYTES = 1 << 20

OnChange = Callable[[dict[str, Any]], object]


class _Values(MutableMapping[str, Any]):
    _items: dict[str, Any]
    _on_change: OnChange | None

    def __init__(self, items: Mapping[str, Any] | None = None, on_change: OnChange | None = None) -> None:
        vars(self).update(_items=dict(items or {}), _on_change=on_change)

    def __repr__(self) -> str:
        return repr(self._items)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy belongs to no run."""
        return type(self), (self._items,)

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._change({key: value})

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["_items"][name]
        except KeyError:
            raise AttributeError(f"wandb's {type(self).__name__.lower()} has no {name!r}.") from None

    def __getattribute__(self, name: str) -> Any:
        # wandb's config has no such methods, so these are free as keys.
        if name in ("clear", "pop", "popitem", "setdefault", "values") and name in self._items:
            return self._items[name]
        return super().__getattribute__(name)

    __setattr__ = __setitem__

    def as_dict(self) -> dict[str, Any]:
        return dict(self._items)

    _as_dict = as_dict

    def update(self, d: Any = None, allow_val_change: Any = None, **values: Any) -> None:  # type: ignore[override]
        self._change(read_config(d) | values)

    def _change(self, values: dict[str, Any]) -> None:
        self._items.update(values)
        if self._on_change and values:
            self._on_change(values)


class Config(_Values):
    """The run's parameters. A value may always change."""

    def setdefaults(self, d: Any) -> None:
        self._change({key: value for key, value in read_config(d).items() if key not in self._items})

    def persist(self) -> None:
        """Each change is stored at once."""


class Summary(_Values):
    """The last value of each key that was logged or assigned."""


def read_config(given: Any) -> dict[str, Any]:
    """From a mapping, a YAML file's path, or an object with attributes."""
    if given is None:
        return {}
    if isinstance(given, str | os.PathLike):
        return _read_file(Path(given))
    if hasattr(type(given), "flag_values_dict"):  # absl
        return dict(given.flag_values_dict())
    fields = fields_of(given.to_dict() if hasattr(type(given), "to_dict") else given)
    if fields is not None:
        return fields
    if not hasattr(given, "__dict__"):
        raise ConfigError(f"wandb's config is a dict, a namespace or a YAML file, not a {type(given).__name__}.")
    return {key: value for key, value in vars(given).items() if not key.startswith("_")}


def _read_file(path: Path) -> dict[str, Any]:
    from rla.config.yaml_file import YamlFile, read_lines

    try:
        file = YamlFile("\n".join(read_lines(path, MAX_FILE_BYTES, "Keep its data in another file.")), path)
    except OSError as error:
        raise ConfigError(f"Cannot read wandb's config {path} ({error.strerror}). Correct the path.") from None
    held = file.value(file.root) if file.root else {}
    if not isinstance(held, dict):
        raise ConfigError(f"{path} must hold 'key: value' lines, to be wandb's config.")
    held.pop("wandb_version", None)
    return {key: entry["value"] if _is_described(entry) else entry for key, entry in held.items()}


def _is_described(entry: Any) -> bool:
    return isinstance(entry, dict) and "value" in entry and entry.keys() <= {"value", "desc"}
