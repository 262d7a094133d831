"""What `--random` names: a range of numbers, or a choice of values."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from rla.errors import ConfigError
from rla.sweep.values import Value, split_values

_CALL = re.compile(r"(?is)\s*(uniform|loguniform|int|choice)\s*\((.*)\)\s*")


class Choice(NamedTuple):
    values: Sequence[Value]

    def quantile(self, share: float) -> Value:
        return self.values[int(share * len(self.values))]


class Range(NamedTuple):
    #: `uniform`, `loguniform` or `int`.
    kind: str
    low: float
    high: float

    def quantile(self, share: float) -> Value:
        if self.kind == "int":
            return self.spell(self.low + int(share * (self.high - self.low + 1)))
        if self.kind == "uniform":
            return self.spell(self.low + share * (self.high - self.low))
        return self.spell(math.exp(math.log(self.low) + share * (math.log(self.high) - math.log(self.low))))

    def spell(self, number: float) -> str:
        if self.kind == "int":
            return str(int(number))
        return f"{number:.6g}"


def read_distribution(name: str, given: str | Sequence[Value]) -> Choice | Range:
    problem = ConfigError(
        f"Cannot sample {name} from {str(given)[:80]!r}. Write uniform(0, 1), loguniform(1e-5, 1e-2), "
        "int(1, 8) or choice(a, b), with the lower bound first."
    )
    if not isinstance(given, str):
        kind, choices = "choice", given
    elif match := _CALL.fullmatch(given):
        kind, choices = match[1].lower(), split_values(match[2])
    else:
        raise problem
    if kind == "choice" and choices:
        return Choice(choices)
    try:
        low, high = ((int if kind == "int" else float)(str(bound)) for bound in choices)
        is_sound = math.isfinite(high - low) and low <= high and (kind != "loguniform" or low > 0)
    except (ValueError, OverflowError):
        raise problem from None
    if not is_sound:
        raise problem
    return Range(kind, low, high)


def uniform(seed: int, name: str, index: int) -> float:
    """A hash, so that a draw is the same in every Python, and when more samples are asked for."""
    return (int.from_bytes(hashlib.sha256(f"{seed} {name} {index}".encode()).digest()[:8], "big") >> 11) / 2**53
