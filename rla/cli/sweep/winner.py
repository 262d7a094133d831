"""A search's result, for people and as JSON."""

from __future__ import annotations

import math
import re
import shlex
from typing import TYPE_CHECKING, Any

from rla.cli.output import counted
from rla.sweep.distributions import Choice
from rla.sweep.folder import Sweep
from rla.sweep.search.plan import Objective
from rla.sweep.settings import Settings
from rla.sweep.switches import TRUTHS, grouped
from rla.sweep.values import Value, describe_setting

if TYPE_CHECKING:
    from rla.sweep.search.result import Result, Winner

_WORDS = {"true": True, "false": False, "null": None}
# With a zero in front, as in `007`, it is a label.
_WHOLE = re.compile(r"[+-]?(0|[1-9][0-9]{0,99})")
_NUMBER = re.compile(rf"(?i)({_WHOLE.pattern}(\.[0-9]*)?|[+-]?\.[0-9]+)(e[+-]?[0-9]{{1,2}})?")


def describe_search(settings: Settings) -> str:
    objective = Objective.of(settings)
    return (
        f"a search to {objective.direction} {objective.metric}, "
        f"with {counted(settings.budget, 'trial')} and {counted(settings.test_seeds, 'test seed')}"
    )


def describe_result(sweep: Sweep, result: Result) -> str:
    winner = result.winner
    progress = f"{result.spent:,} of its {counted(result.budget, 'trial')} have ended"
    if not winner:
        return f"{sweep.name}: {progress}, and none has a value of {result.metric} yet."
    tuning = f"{winner.tuning_score:.6g} on {counted(winner.tuning_runs, 'seed')}"
    if winner.is_chosen:
        lines = [f"The winner of {sweep.name}: {describe_setting(winner.setting)}"]
    else:
        lines = [f"{sweep.name} is not finished: {progress}. The leader so far: {describe_setting(winner.setting)}"]
    if winner.score is not None:
        lines.append(f"  {result.metric}: {_score(winner)} on {counted(len(winner.test_seeds), 'test seed')}")
    elif winner.test_seeds and result.phase == "testing":
        lines.append(f"  It has no score until its {counted(len(winner.test_seeds), 'test seed')} have ended.")
    lines.append(f"  While tuning: {tuning}, which tends to flatter it.")
    lines += [f"  {note}" for note in winner.notes]
    lines.append(f"  {shlex.join(winner.command)}")
    if switches := [f"--{name} {value}" for _, name, value in grouped(winner.command) if name in winner.setting]:
        lines.append(f"  Outside a sweep, spell {' and '.join(switches)} as the script wants it.")
    return "\n".join(lines)


def result_as_json(sweep: Sweep, result: Result) -> dict[str, Any]:
    fields = ("score", "low", "high", "test_seeds", "test_scores", "tuning_score", "tuning_runs", "command", "notes")
    winner = result.winner
    return {
        "name": sweep.name,
        "metric": result.metric,
        "direction": result.direction,
        "phase": result.phase,
        "budget": result.budget,
        "spent": result.spent,
        "params": _params(result, winner) if winner else None,
    } | {field: getattr(winner, field, None) for field in fields}


def _score(winner: Winner) -> str:
    """To three digits of the interval's width, since the rest is noise."""
    if winner.low is None or winner.high is None:
        return f"{winner.score:.6g}"
    digits, size = 6, max(abs(winner.low), abs(winner.high))
    if 0 < winner.high - winner.low < math.inf:
        digits = 3 + max(math.floor(math.log10(size)) - math.floor(math.log10(winner.high - winner.low)), 0)
    score, low, high = (f"{float(f'{number:.{digits}g}'):.12g}" for number in (winner.score, winner.low, winner.high))
    return f"{score} (95% interval {low} to {high})"


def _params(result: Result, winner: Winner) -> dict[str, Any]:
    """A program that reads "False" or "no" would take it for true. Beside `layer` and `batch`, though, `no` is text."""
    params = {name: _typed(value) for name, value in winner.setting.items()}
    for name, dimension in result.dimensions.items():
        if isinstance(dimension, Choice) and isinstance(params.get(name), str):
            texts = [str(value).lower() for value in (params[name], *dimension.values) if value is not None]
            if all(text in TRUTHS for text in texts):
                params[name] = TRUTHS[texts[0]]
    return params


def _typed(value: Value) -> Any:
    if isinstance(value, list):
        return list(map(_typed, value))
    if value is None:
        return None
    if _WHOLE.fullmatch(value):
        return int(value)
    if _NUMBER.fullmatch(value):
        return float(value)
    return _WORDS.get(value.lower(), value)
