"""One metric's lines for a view."""

from __future__ import annotations

import numpy

from rla.analysis.aggregating.curves import Curve
from rla.analysis.catalog import FIGURE_POINTS
from rla.analysis.figures import MAX_GROUPS
from rla.stored.run import StoredRun, stored_summary
from rla.viewer.command import plot_command
from rla.viewer.site import Site
from rla.viewer.view import View
from rla.viewer.wire import Answer

#: Per line, in a chart that has more lines than `rla plot` would draw.
CROWDED_POINTS = 300


def curves(site: Site, view: View) -> Answer:
    shown, metric = site.scene(view).shown(view), view.get("metric")
    options = view.curve_options(FIGURE_POINTS if len(shown) <= MAX_GROUPS else CROWDED_POINTS)
    found = {key: site.curve(tuple(group.runs), metric, options) for key, group in shown.items()}
    lines = [_line(key, curve) for key, curve in found.items() if curve]
    runs = [run for group in shown.values() for run in group.runs]
    return {"lines": lines} | _non_finite(runs, metric) | _not_numbers(runs, metric)


def command(site: Site, view: View) -> Answer:
    return {"command": plot_command(site, view)}


def _non_finite(runs: list[StoredRun], metric: str) -> Answer:
    """A line passes over NaN and the infinities, and a run that has diverged must not look healthy."""
    facts = [found for run in runs if "non_finite" in (found := stored_summary(run).get(metric, {}))]
    if not facts:
        return {}
    count, first = sum(found["non_finite"] for found in facts), min(found["non_finite_from"] for found in facts)
    return {"non_finite": {"count": count, "runs": len(facts), "step": first}}


def _not_numbers(runs: list[StoredRun], metric: str) -> Answer:
    """A line passes over text too."""
    count = sum(stored_summary(run).get(metric, {}).get("not_numbers", 0) for run in runs)
    return {"not_numbers": count} if count else {}


def _line(key: str, curve: Curve) -> Answer:
    """What says nothing is left out: a band of no width, and a count that never changes."""
    arrays = {"x": curve.x, "center": curve.center}
    if (curve.low != curve.high).any():
        arrays |= {"low": curve.low, "high": curve.high}
    if curve.n.min() < curve.n.max():
        arrays["n"] = curve.n
    return {"key": key, "runs": int(curve.n.max()), **{name: numpy.array(values) for name, values in arrays.items()}}
