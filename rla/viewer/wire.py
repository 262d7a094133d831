"""Values as the page receives them."""

from __future__ import annotations

import functools
import math
from typing import Any

import orjson

from rla.analysis.selecting.groups import spell
from rla.metrics.values import clean_text
from rla.stored.legacy.passwords import masked_logged, masked_text
from rla.stored.logs import known_passwords
from rla.stored.run import StoredRun, is_legacy

MAX_CELL_LENGTH = 10_000

Answer = dict[str, Any]


def encode(answer: Any) -> bytes:
    try:
        return orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:
        return orjson.dumps(_encodable(answer), option=orjson.OPT_SERIALIZE_NUMPY)


def cell(value: Any) -> float | str | None:
    """A number where JavaScript holds it exactly, and otherwise text."""
    if value is None or (type(value) is float and math.isfinite(value)) or (type(value) is int and abs(value) < 2**53):
        return value
    text = spell(value)
    return text if len(text) <= MAX_CELL_LENGTH else text[:MAX_CELL_LENGTH] + "\u2026"


def logged_cell(run: StoredRun, value: Any, key: str = "") -> float | str | None:
    """RLAssistant and earlier versions logged text as it came, secrets included."""
    if isinstance(value, str):
        value = masked_logged(key, value, _secrets_of(run))
    return cell(masked_text(value) if isinstance(value, str) and is_legacy(run) else value)


@functools.lru_cache(maxsize=256)
def _secrets_of(run: StoredRun) -> set[str]:
    return known_passwords(run)


def _encodable(value: Any) -> Any:
    """Names from the disk may hold lone surrogates, and a damaged file any integer."""
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_encodable, value))
    if isinstance(value, str):
        return clean_text(value)
    return cell(value) if type(value) is int else value
