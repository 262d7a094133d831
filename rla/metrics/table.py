"""A row as a table for people."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping

from rla.metrics.rows import STEP, TIMESTAMP
from rla.metrics.values import Value
from rla.text.notices import printable

_MAX_VALUE_WIDTH = 80


def format_table(cells: Mapping[str, Value]) -> str:
    """Keys are never shortened: two long ones may differ only in the middle."""
    return format_pairs({key: cells[key] for key in [STEP, *sorted(cells.keys() - {STEP, TIMESTAMP})]})


def format_pairs(cells: Mapping[str, Value]) -> str:
    pairs = [(printable(key), format_value(value)) for key, value in cells.items()]
    key_width = max(width(key) for key, _ in pairs)
    value_width = max(10, *(width(value) for _, value in pairs))
    rule = "-" * (key_width + value_width + 7)
    body = (f"| {padded(key, key_width)} | {padded(value, value_width)} |\n" for key, value in pairs)
    return f"{rule}\n{''.join(body)}{rule}\n"


def format_value(value: Value) -> str:
    if type(value) is float:
        return f"{value:.6g}"
    text = printable(str(value)[: _MAX_VALUE_WIDTH + 1])
    return text if len(text) <= _MAX_VALUE_WIDTH else text[: _MAX_VALUE_WIDTH - 3] + "..."


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def padded(text: str, size: int) -> str:
    return text + " " * (size - width(text))
