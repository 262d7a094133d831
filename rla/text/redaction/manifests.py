"""Masks a stored `run.json`. Earlier versions stored every secret but the remote's password in the clear."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rla.text.redaction import Masker
from rla.text.redaction.commands import mask_command, secrets_of
from rla.text.redaction.values import mask_json, secrets_within

_PARAMETERS = ("params", "params_at_start", "param_attributes", "params_changed")


def secrets_in_manifest(manifest: Mapping[str, Any]) -> set[str]:
    found: set[str] = set()
    for part in _parts(manifest):
        for key in _PARAMETERS:
            found.update(secrets_within(part.get(key)))
        if _is_words(part.get("command")):
            found.update(secrets_of(part["command"]))
    return found


def mask_manifest(manifest: Mapping[str, Any]) -> dict[str, Any]:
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

    return {key: mask(key, value) for key, value in manifest.items()}


def _parts(manifest: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    attempts = manifest.get("earlier_attempts")
    for part in (
        manifest,
        manifest.get("launch"),
        manifest.get("parent"),
        *(attempts if type(attempts) is list else ()),
    ):
        if isinstance(part, Mapping):
            yield part


def _is_words(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)
