"""Masks the secrets in JSON values, such as a run's parameters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rla.redaction import MASK, Masker, is_secret_number, learn, secrets_in
from rla.redaction.commands import mask_command, secrets_of


def mask_json(value: Any) -> Any:
    """Also masks a distinctive secret where it recurs under another name. The same in every process."""
    secrets = list(secrets_within(value))
    learn(secrets)
    return mask_with(Masker(secrets), value)


def secrets_within(value: Any, label: str = "") -> Iterator[str]:
    if isinstance(value, str):
        yield from secrets_in(label, value)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_within(item, f"{label}.{key}")
    elif isinstance(value, list):
        if _is_command(value):
            yield from secrets_of(value)
        for item in value:
            yield from secrets_within(item, label)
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
    masked = {}
    for key, item in value.items():
        name = masker.text(key)
        if name != key and (name in masked or name in value):
            name = f"{name} ({len(masked) + 1})"
        masked[name] = mask_with(masker, item, f"{label}.{key}")
    return masked


def _is_command(items: list[Any]) -> bool:
    return all(isinstance(item, str) for item in items) and any(item.startswith("-") for item in items)
