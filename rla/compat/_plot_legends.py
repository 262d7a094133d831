"""Which runs make up a line of `plot_func`, what the line is called, and where it stands in the legend."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rla.analysis.naming import Formula
from rla.compat._selection import NOT_FOUND, params_of
from rla.errors import ConfigError
from rla.stored.run import StoredRun

#: From a run's parameters and a metric to a legend text.
Namer = Callable[[dict[str, Any], str], str]


class Line(NamedTuple):
    metric: str
    text: str
    runs: list[StoredRun]
    #: Sorts the legend, and so decides which line gets which colour. Lines of equal rank share an entry.
    rank: Any


def default_key_to_legend(
    parse_dict: Mapping[str, Any], split_keys: Iterable[str], y_name: str, use_y_name: bool = True
) -> str:
    pairs = ", ".join(f"{key}={parse_dict.get(key, NOT_FOUND)}" for key in split_keys)
    return f"{y_name}: {pairs}" if pairs and use_y_name else pairs or y_name


def lines_by_glob(
    by_pattern: Sequence[list[StoredRun]], legends: list[str], metrics: list[str], shares_panel: bool
) -> list[Line]:
    if len(legends) != len(by_pattern):
        raise ConfigError(f"There are {len(legends)} legends for {len(by_pattern)} regs. Give one for each.")
    names_metric = shares_panel and len(metrics) > 1
    lines = []
    for place, metric in enumerate(metrics):
        for index, (text, runs) in enumerate(zip(legends, by_pattern, strict=True)):
            if names_metric:
                lines.append(Line(metric, Formula(f"{metric}: {text}"), runs, (place, index)))
            else:
                lines.append(Line(metric, Formula(text), runs, index))
    return lines


def lines_by_default(
    runs: Sequence[StoredRun], keys: list[str], metrics: list[str], names_metric: bool, alphabetical: bool
) -> list[Line]:
    """Values are sorted as numbers, unless the program has colours or markers that expect RLAssistant's order."""
    from rla.analysis.selecting.groups import sort_key

    known = _parameters(runs, keys)
    ordered = sorted(runs, key=lambda run: [sort_key(known[run][key]) for key in keys])
    groups = _grouped(ordered, [".".join(f"{key}={known[run][key]}" for key in keys) for run in ordered])
    lines = []
    for place, metric in enumerate(metrics):
        for index, (spelled, members) in enumerate(groups.items()):
            text = default_key_to_legend(known[members[0]], keys, metric, names_metric)
            rank: tuple[Any, ...]
            if names_metric:
                rank = (spelled, metric) if alphabetical else (place, index)
            else:
                rank = (spelled if alphabetical else index, text)
            lines.append(Line(metric, text, members, rank))
    return lines


def lines_by_function(
    runs: Sequence[StoredRun], keys: list[str], metrics: list[str], shares_panel: bool, name_of: Namer
) -> list[Line]:
    """Runs that get the same text are averaged. In one panel, two metrics stay two lines even under one text."""
    known = list(_parameters(runs, keys).values())
    return [
        Line(metric, Formula(text), members, (text, metric if shares_panel else ""))
        for metric in metrics
        for text, members in _grouped(runs, _texts(known, keys, metric, name_of)).items()
    ]


def _texts(known: list[dict[str, Any]], keys: list[str], metric: str, name_of: Namer) -> list[str]:
    """RLAssistant hands over the split keys as text, but a function may as well be written for the values themselves.

    Given the wrong kind, a test such as `params["lr"] == 0.1` would pool two settings in silence.
    So the answer that tells more runs apart is taken, and of equal ones the first.
    """
    as_text = [{key: str(params[key]) for key in keys} for params in known]
    as_stored = [{key: params[key] for key in keys} for params in known]
    answers = []
    for arguments in (as_text, as_stored):
        with contextlib.suppress(Exception):
            answers.append([str(name_of(params, metric)) for params in arguments])
    if answers:
        return max(answers, key=lambda texts: len(set(texts)))
    # It needs other parameters, or has a fault that this call reports.
    return [str(name_of(dict(params), metric)) for params in known]


def _parameters(runs: Sequence[StoredRun], keys: list[str]) -> dict[StoredRun, dict[str, Any]]:
    return {run: dict.fromkeys(keys, NOT_FOUND) | params_of(run) for run in runs}


def _grouped(runs: Sequence[StoredRun], texts: Sequence[str]) -> dict[str, list[StoredRun]]:
    groups: dict[str, list[StoredRun]] = {}
    for run, text in zip(runs, texts, strict=True):
        groups.setdefault(text, []).append(run)
    return groups
