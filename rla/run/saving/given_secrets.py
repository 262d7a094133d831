"""Tells the state engine which secrets a run's parameters hold."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rla.state import secrets
from rla.store.params import fields_of
from rla.text.redaction import MASK


def note_secrets(params: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
    """`stored` is their masked form."""
    secrets.note_parameters(text for key in params for text in _masked_texts(str(key), params[key], stored.get(key)))


def _masked_texts(key: str, value: Any, stored: Any) -> Iterator[tuple[str, str]]:
    if isinstance(stored, str):
        if MASK in stored and type(value) is str:
            yield key, value
    elif isinstance(stored, dict):
        for name, item in (fields_of(value) or {}).items():
            yield from _masked_texts(f"{key}.{name}", item, stored.get(str(name)))
    elif isinstance(stored, list) and isinstance(value, Sequence):
        for item, stored_item in zip(value, stored, strict=False):
            yield from _masked_texts(key, item, stored_item)
