"""Which of a view's ranges normalise its scores. Each stays with the environment and metric it was typed for."""

from __future__ import annotations

from typing import NamedTuple

from rla.analysis.aggregating.scoring import POOLED
from rla.analysis.selecting.groups import spell
from rla.stored.run import stored_summary
from rla.text.notices import first_of
from rla.viewer.grouping import Grouping
from rla.viewer.view import View


class Normalizing(NamedTuple):
    #: By the library's name of an environment. Empty unless each has one.
    ranges: dict[str, tuple[float, float]]
    #: Says what applies, or why nothing does.
    note: str


def range_names(grouping: Grouping) -> dict[str, str]:
    """By panel. A name holds the environments of the panel's runs, so that no filter puts others under it."""
    plain = {key: _library_name(grouping, key) for key in grouping.facets}
    held = {
        key: sorted({grouping.environments[run] for run in facet.runs if run in grouping.environments})
        for key, facet in grouping.facets.items()
    }
    names = {key: " + ".join(held[key]) or plain[key] for key in plain}
    if len(set(names.values())) == len(names):
        return names
    return {key: f"{plain[key]} ({names[key]})" if held[key] else plain[key] for key in plain}


def normalizing(grouping: Grouping, view: View, metric: str, is_parted: bool) -> Normalizing:
    """`is_parted` is whether the library is told of an environment."""
    given = view.ranges("normalize")
    if not given:
        return Normalizing({}, "")
    if view.get("metric", metric) != metric:
        return Normalizing({}, f"Not normalised: the ranges are for {view.get('metric')}.")
    scored = {run for group in grouping.shown(view).values() for run in group.runs if metric in stored_summary(run)}
    names = {key: name for key, name in range_names(grouping).items() if scored.intersection(grouping.facets[key].runs)}
    missing = [name for name in names.values() if name not in given]
    if missing:
        return Normalizing({}, f"Not normalised: there is no range for {first_of(missing)}. Give one under Normalise.")
    ranges = {_library_name(grouping, key) if is_parted else POOLED: given[name] for key, name in names.items()}
    spelt = [_spelt(name, *given[name]) for name in names.values()]
    return Normalizing(ranges, f"{metric} is normalised {first_of(spelt)}." if spelt else "")


def _library_name(grouping: Grouping, key: str) -> str:
    return ", ".join(map(spell, grouping.facets[key].values.values())) or POOLED


def _spelt(name: str, low: float, high: float) -> str:
    whose = "whichever runs are selected" if name == POOLED else name
    return f"from {low:.12g} to {high:.12g} in {whose}"
