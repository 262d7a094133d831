"""Decides which checkpoints stay. Deleting is the store's job."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from rla.checkpoints.listing import Checkpoint
from rla.errors import ConfigError


class _Default(int):
    """Tells a default from the same number given on purpose."""


DEFAULT_KEEP = _Default(3)


class Retention(NamedTuple):
    #: 0 keeps all.
    keep: int = 0
    best: str = "max"
    #: Every so many-th checkpoint stays for good; 0 for none.
    keep_every: int = 0

    def expired(self, checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
        """`checkpoints` share a name and come oldest first."""
        if not self.keep:
            return []
        kept = [checkpoint for checkpoint in checkpoints if not checkpoint.problem][-self.keep :]
        if best := best_of(checkpoints, self.best):
            kept.append(best)
        # By the rule under which each was saved: "for good" outlasts a later change of the rule.
        kept += [c for c in checkpoints if c.keep_every and c.is_planned and c.number % c.keep_every == 0]
        steps = {checkpoint.step for checkpoint in kept}
        return [checkpoint for checkpoint in checkpoints if checkpoint.step not in steps]


def given_rules(keep_is_called: str, keep: Any, best: Any, keep_every: Any) -> dict[str, Any]:
    """The fields of a Retention that the caller chose, checked. A resumed run keeps its own for the rest."""
    if best not in (None, "max", "min"):
        raise ConfigError(f"best must be 'max' or 'min', not {best!r}.")
    rules = {
        "keep": None if keep is DEFAULT_KEEP else count_or_none(keep_is_called, keep),
        "best": best,
        "keep_every": None if keep_every is None else count_or_none("keep_every", keep_every),
    }
    return {name: value for name, value in rules.items() if value is not None}


def best_of(checkpoints: Sequence[Checkpoint], mode: str) -> Checkpoint | None:
    """The earliest wins a tie. NaN never wins."""
    scored = [c for c in checkpoints if c.score is not None and not math.isnan(c.score) and not c.problem]
    return (max if mode == "max" else min)(scored, key=operator.attrgetter("score"), default=None)


def count_or_none(label: str, value: Any) -> int:
    """0 for None. Floats such as 1e5 are welcome."""
    try:
        if value is None or (not isinstance(value, str) and int(value) == value and value >= 0):
            return int(value or 0)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ConfigError(f"{label} must be a whole number, 0 or more, not {value!r}.")


def as_score(value: Any) -> float | None:
    if value is None:
        return None
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise ConfigError(f"A checkpoint's score must be one number, not {value!r:.80}.") from None
