"""Where a parameter's values lie along the axis of its chart."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Sequence

from rla.sweep.distributions import Choice, Range
from rla.sweep.values import Value
from rla.viewer.wire import Answer

MAX_VALUE_LENGTH = 200
LEFT_OUT = "(left out)"

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def spell(value: Value) -> str:
    if value is None:
        return LEFT_OUT
    if isinstance(value, list):
        return f"[{','.join(value)}]"
    return value or '""'


def clipped(text: str) -> str:
    if len(text) > MAX_VALUE_LENGTH:
        return text[:MAX_VALUE_LENGTH] + "\u2026"
    return text


def axis_of(name: str, values: Sequence[Value], dimension: Choice | Range | None) -> Answer:
    """`labels` are the distinct values, `places` says where each lies, and `of_trials` which one each trial has.

    Only a search records what was drawn from. Without that `dimension`, the scale is guessed.
    """
    texts = list(map(spell, values))
    labels = list(dict.fromkeys(texts))
    numbers = _numbers(labels)
    scale = _scale(numbers, dimension)
    if scale == "category":
        labels = _in_order(labels, numbers, dimension)
        numbers = list(range(len(labels)))
    index = {label: place for place, label in enumerate(labels)}
    return {
        "name": name,
        "scale": scale,
        "labels": list(map(clipped, labels)),
        "places": numbers,
        "of_trials": [index[text] for text in texts],
    }


def _numbers(labels: list[str]) -> list[float]:
    """Empty unless every label is one."""
    if not all(map(_NUMBER.fullmatch, labels)):
        return []
    numbers = list(map(float, labels))
    return numbers if all(map(math.isfinite, numbers)) else []


def _scale(numbers: list[float], dimension: Choice | Range | None) -> str:
    if not numbers or isinstance(dimension, Choice):
        return "category"
    if dimension:
        is_log = dimension.kind == "loguniform" and min(numbers) > 0
    elif len(numbers) < 3:
        return "category"
    else:
        is_log = _is_spread_by_ratio(numbers)
    return "log" if is_log else "linear"


def _is_spread_by_ratio(numbers: list[float]) -> bool:
    """Whether they span a factor of ten, and a log axis brings their median closer to its middle."""
    low, middle, high = min(numbers), statistics.median(numbers), max(numbers)
    if low <= 0 or high < 10 * low:
        return False
    linear_share = (middle - low) / (high - low)
    log_share = (math.log(middle) - math.log(low)) / (math.log(high) - math.log(low))
    return abs(log_share - 0.5) < abs(linear_share - 0.5)


def _in_order(labels: list[str], numbers: list[float], dimension: Choice | Range | None) -> list[str]:
    """Numbers rise. Other choices stand as they were typed, whichever a search tried first."""
    if numbers:
        return sorted(labels, key=float)
    if not isinstance(dimension, Choice):
        return labels
    typed = {spell(value): place for place, value in enumerate(dimension.values)}
    return sorted(labels, key=lambda label: typed.get(label, len(typed)))
