"""Hyper-parameters as JSON, within limits. A value that is given twice counts twice, since JSON spells it twice."""

from __future__ import annotations

import json
import math
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from rla.config import hydra
from rla.errors import ConfigError, did_you_mean
from rla.text.notices import Warn, first_of
from rla.text.redaction import MASK, Secret, learn, redact, redact_remote_password, secrets_in
from rla.text.redaction.names import is_sure_secret
from rla.text.redaction.values import mask_json, secrets_within

MAX_DEPTH = 32
MAX_VALUES = 1_000_000
MAX_CHARACTERS = 10_000_000

_FLOAT_TAG = "$float"
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_PLAIN = {dict, list, tuple}
#: Up to that size, JSON holds these as they are.
_NUMBERS, _LARGE = {bool, int, float}, 1e300
_SCALARS = {*_NUMBERS, str, type(None)}


def fields_of(value: Any) -> dict[Any, Any] | None:
    """The members of a mapping, OmegaConf config, namespace, dataclass or named tuple; None for anything else."""
    if isinstance(value, Mapping):
        return dict(hydra.resolved(value) if hydra.is_omegaconf(value) else value)
    namespace = getattr(sys.modules.get("argparse"), "Namespace", SimpleNamespace)
    if isinstance(value, SimpleNamespace | namespace):
        return dict(vars(value))
    if hasattr(type(value), "__dataclass_fields__"):
        import dataclasses

        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=False))
    return None


def as_dict(params: Any) -> dict[str, Any]:
    fields = {} if params is None else fields_of(params)
    if fields is None:
        raise ConfigError(
            f"The parameters must be a dict, a namespace or a dataclass, not a {type(params).__name__}. "
            "For another object, pass vars(obj)."
        )
    return fields


def safe_repr(value: Any) -> str:
    return redact(_repr(value))


def _repr(value: Any) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def to_json(params: Mapping[Any, Any]) -> dict[str, Any]:
    """Strict JSON values with secrets masked. What JSON cannot hold is kept as its repr.

    From then on, this process also masks those secrets in what it logs.
    """
    return mask_and_learn(unmasked_json(params))


def mask_and_learn(clear: dict[str, Any]) -> dict[str, Any]:
    masked = mask_stored(clear)
    if masked != clear:
        learn(secrets_within(clear))
    return masked


def mask_stored(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored parameters as `to_json` would store them today. Earlier versions masked only the remote's password."""
    masked: dict[str, Any] = mask_json(dict(stored))
    return masked


def masked_keys(stored: Mapping[str, Any]) -> list[str]:
    """The dotted keys whose stored value holds a mask, and so is not what the script gave."""
    return [key for key, value in flatten(stored).items() if MASK in json.dumps([key, value])]


def warn_of_masked_settings(params: Mapping[Any, Any], stored: Mapping[str, Any], warn: Warn) -> None:
    """Names the parameters that only a doubtful name, such as `action_token`, has had masked."""
    if MASK not in json.dumps(stored):
        return
    clear = unmasked_json(params)
    sure = set(secrets_within(clear, rule=is_sure_secret))

    def is_doubtful(secret: str) -> bool:
        return secret not in sure and not secrets_in("", secret) and redact_remote_password("", secret) == secret

    keys = [key for key, value in flatten(clear).items() if any(map(is_doubtful, secrets_within(value, key)))]
    if keys:
        warn(
            f"{first_of(keys)} may hold a secret, so it is masked and not compared: runs that differ only there "
            "look alike, and resume each other. If it is a setting, rename it."
        )


def unmasked_json(params: Mapping[Any, Any]) -> dict[str, Any]:
    """The first half of `to_json`. Never store the result."""
    refuse_early(params)
    budget = Budget()
    launch_dir = hydra.output_dir()

    def convert(value: Any, parents: tuple[int, ...]) -> Any:
        if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
            value = value.item()
        if type(value) is Secret:
            return MASK
        if isinstance(value, str | os.PathLike):
            text = budget.spend_text(value if isinstance(value, str) else os.fsdecode(value))
            return re.sub(rf"{re.escape(launch_dir)}(?![^/\\])", hydra.OUTPUT_DIR, text) if launch_dir else text
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else {_FLOAT_TAG: repr(float(value))}
        if value is None or (isinstance(value, int) and value.bit_length() < 4096):
            return value
        if id(value) in parents or len(parents) > MAX_DEPTH:
            return f"<{type(value).__name__} ...>"
        parents = (*parents, id(value))
        if (fields := fields_of(value)) is not None:
            return convert_fields(fields, parents)
        if hydra.is_omegaconf(value):
            value = hydra.resolved(value)
        if isinstance(value, set | frozenset):
            value = sorted(value, key=_repr)
        if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray | range):
            budget.spend_values(len(value))
            return [convert_or_repr(item, parents) for item in value]
        if isinstance(value, bytes | bytearray):
            # Counted before its repr, which is up to four times as long, is made.
            budget.spend_characters(len(value))
            return _repr(value)
        return budget.spend_text(_repr(value))

    def convert_fields(fields: Mapping[Any, Any], parents: tuple[int, ...]) -> dict[str, Any]:
        budget.spend_values(len(fields))
        return {budget.spend_text(str(name)): convert_or_repr(item, parents) for name, item in fields.items()}

    def convert_or_repr(value: Any, parents: tuple[int, ...]) -> Any:
        if type(value) in _NUMBERS and abs(value) < _LARGE:
            return value
        try:
            return convert(value, parents)
        except ConfigError:
            raise
        except Exception:
            return _repr(value)

    return convert_fields(params, (id(params),))


class Budget:
    """What is left for one set of parameters."""

    def __init__(self) -> None:
        self._values = MAX_VALUES
        self._characters = MAX_CHARACTERS

    def spend_values(self, count: int) -> None:
        """For all members of a collection, before any is converted."""
        self._values -= count
        if self._values < 0:
            raise ConfigError(f"The parameters hold over {MAX_VALUES:,} values. Keep data out of them.")

    def spend_text(self, text: str) -> str:
        self.spend_characters(len(text))
        return text

    def spend_characters(self, count: int) -> None:
        self._characters -= count
        if self._characters < 0:
            raise ConfigError(f"The parameters hold over {MAX_CHARACTERS:,} characters. Keep data out of them.")


def refuse_early(params: Any) -> None:
    """Counts the values of plain lists, tuples and dicts, entering each only once however often it is repeated."""
    budget = Budget()
    sizes: dict[int, int] = {}

    def count(collection: Any, depth: int) -> int:
        if id(collection) in sizes:
            budget.spend_values(sizes[id(collection)])
            return sizes[id(collection)]
        sizes[id(collection)] = 0
        size = len(collection)
        budget.spend_values(size)
        for item in collection.values() if type(collection) is dict else collection:
            if type(item) in _PLAIN and depth < MAX_DEPTH:
                size += count(item, depth + 1)
        sizes[id(collection)] = size
        return size

    if type(params) in _PLAIN:
        count(params, 0)


def from_json(value: Any) -> Any:
    """Turns the stored form of NaN and the infinities back into floats."""
    if isinstance(value, dict):
        if len(value) == 1 and value.get(_FLOAT_TAG) in ("nan", "inf", "-inf"):
            return float(value[_FLOAT_TAG])
        return {key: item if type(item) in _SCALARS else from_json(item) for key, item in value.items()}
    return [from_json(item) for item in value] if isinstance(value, list) else value


def overlay(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` applied. A dict of changes reaches into the dict it replaces."""
    merged = dict(base)
    for key, value in changes.items():
        is_nested = type(value) is dict and isinstance(base.get(key), dict) and all(isinstance(k, str) for k in value)
        merged[key] = overlay(base[key], value) if is_nested else value
    return merged


def flatten(params: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in params.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def is_within(key: str, name: str) -> bool:
    """Whether the dotted key is `name`, or is nested in it."""
    return key == name or key.startswith(f"{name}.")


def overlaps(key: str, others: Iterable[str]) -> bool:
    """Whether the dotted key is one of the others, is nested in one, or holds one."""
    return any(is_within(key, other) or is_within(other, key) for other in others)


def canonical(value: Any) -> str:
    """A stored value as text that is the same in every process."""
    return _ADDRESS.sub("", json.dumps(value, sort_keys=True))


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """The dotted keys on which two stored parameter sets differ. Memory addresses in reprs do not count."""
    one, other = ({key: canonical(value) for key, value in flatten(params).items()} for params in (first, second))
    return [key for key in one | other if one.get(key) != other.get(key)]


def hidden_attributes(params: Mapping[str, Any], depth: int = 3) -> dict[str, Any]:
    """The simple attributes of parameters whose repr shows only a class and an address, by dotted key."""
    found: dict[str, Any] = {}
    for key, value in params.items() if depth else ():
        is_opaque = hasattr(value, "__dict__") and not any("__repr__" in vars(cls) for cls in type(value).__mro__[:-1])
        fields = dict(vars(value)) if is_opaque else fields_of(value)
        if fields is not None:
            simple = {name: item for name, item in fields.items() if is_opaque and isinstance(item, int | float | str)}
            inner = to_json(simple) | hidden_attributes(fields, depth - 1)
            found |= {f"{key}.{name}": item for name, item in inner.items()}
    return found


def select(params: Mapping[str, Any], keys: Iterable[str]) -> list[tuple[str, Any]]:
    """The values that go into a directory name. A dotted key reaches into nested parameters."""
    return [(key, _look_up(params, key)) for key in keys]


def _look_up(params: Mapping[str, Any], dotted: str) -> Any:
    flat = flatten(params)
    if dotted in flat:
        return flat[dotted]
    prefix = f"{dotted}."
    if nested := {key[len(prefix) :]: value for key, value in flat.items() if key.startswith(prefix)}:
        return nested
    hint = did_you_mean(dotted, flat) or " Set the parameters before the run starts."
    raise ConfigError(f"The run is to be named by {dotted!r}, but there is no such parameter.{hint}")
