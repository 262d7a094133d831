"""Masks the secrets in JSON values: a run's parameters, and a stored `run.json`."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, cast

from rla.text.redaction import MASK, Masker, is_secret_number, knows_remote_password, secrets_in
from rla.text.redaction.commands import mask_command, secrets_of
from rla.text.redaction.finding import Rule
from rla.text.redaction.names import is_secret, kind_of

_MOST_PASSES = 5
_NUMBERS = (int, float, bool, type(None))
_Manifest = TypeVar("_Manifest", bound=Mapping[str, Any])
_PARAMETERS = ("params", "params_at_start", "param_attributes", "params_changed")


def mask_json(value: Any) -> Any:
    """Also masks a distinctive secret where it recurs under another name. The same in every process."""
    if not knows_remote_password() and _is_plainly_clean(value, ""):
        return value
    # A mask can bare another shape, and what is stored must not change when it is masked again.
    for _ in range(_MOST_PASSES):
        earlier, value = value, mask_with(Masker(secrets_within(value)), value)
        if value == earlier:
            break
    return value


def _is_plainly_clean(value: Any, label: str) -> bool:
    """Quick, as a listing asks this of 10,000 runs that have much the same parameters."""
    if isinstance(value, dict):
        for key, item in value.items():
            inner = _ordinary_label(label, key)
            if inner is None or not (type(item) in _NUMBERS or _is_plainly_clean(item, inner)):
                return False
        return True
    if isinstance(value, list):
        return not _is_command(value) and all(_is_plainly_clean(item, label) for item in value)
    return not isinstance(value, str) or (len(value) <= 1000 and _is_clean_text(value))


@functools.lru_cache(maxsize=4096)
def _ordinary_label(group: str, key: str) -> str | None:
    label = f"{group}.{key}"
    return label if not kind_of(label) and _is_clean_text(key) else None


@functools.lru_cache(maxsize=4096)
def _is_clean_text(text: str) -> bool:
    return not secrets_in("", text)


def secrets_within(value: Any, label: str = "", rule: Rule = is_secret) -> Iterator[str]:
    if isinstance(value, str):
        yield from secrets_in(label, value, rule)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_in("", key, rule)
            yield from secrets_within(item, f"{label}.{key}", rule)
    elif isinstance(value, list):
        if _is_command(value):
            yield from secrets_of(value, rule)
        for item in value:
            yield from secrets_within(item, label, rule)
    elif is_secret_number(label, value):
        yield str(value)


def mask_with(masker: Masker, value: Any, label: str = "") -> Any:
    if isinstance(value, str):
        return masker.value(label, value)
    if isinstance(value, list):
        items = mask_command(value) if _is_command(value) else value
        return [mask_with(masker, item, label) for item in items]
    if not isinstance(value, dict):
        return MASK if is_secret_number(label, value) else value
    masked: dict[str, Any] = {}
    for key, item in value.items():
        name = masker.key(key)
        if name != key and (name in masked or name in value):
            name = f"{name} ({len(masked) + 1})"
        masked[name] = mask_with(masker, item, f"{label}.{name}")
    return masked


def _is_command(items: list[Any]) -> bool:
    return _is_words(items) and any(item.startswith("-") for item in items)


def secrets_in_manifest(manifest: Mapping[str, Any]) -> set[str]:
    found: set[str] = set()
    for part in _parts(manifest):
        for key in _PARAMETERS:
            found.update(secrets_within(part.get(key)))
        if _is_words(part.get("command")):
            found.update(secrets_of(part["command"]))
    return found


def mask_manifest(manifest: _Manifest) -> _Manifest:
    """Earlier versions stored every secret but the remote's password in the clear."""
    masker = Masker(secrets_in_manifest(manifest))

    def mask(key: str, value: Any) -> Any:
        if key in _PARAMETERS:
            return mask_json(value)
        if key == "command" and _is_words(value):
            return [masker.text(word) for word in mask_command(value)]
        if key == "traceback" and isinstance(value, str):
            return masker.text(value)
        if key in ("launch", "parent") and isinstance(value, dict):
            return {name: mask(name, item) for name, item in value.items()}
        if key == "earlier_attempts" and isinstance(value, list):
            return [mask("launch", attempt) for attempt in value]
        return value

    return cast(_Manifest, {key: mask(key, value) for key, value in manifest.items()})


def _parts(manifest: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    parts = [manifest, manifest.get("launch"), manifest.get("parent")]
    if type(manifest.get("earlier_attempts")) is list:
        parts += manifest["earlier_attempts"]
    return [part for part in parts if isinstance(part, Mapping)]


def _is_words(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)
