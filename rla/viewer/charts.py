"""One metric's lines for a view."""

from __future__ import annotations

import numpy

from rla.analysis.aggregating.curves import Curve
from rla.analysis.catalog import FIGURE_POINTS
from rla.viewer.command import MAX_PLOT_GROUPS, plot_command
from rla.viewer.site import Site
from rla.viewer.view import View
from rla.viewer.wire import Answer

#: Per line, in a chart that has more lines than `rla plot` would draw.
CROWDED_POINTS = 300


def curves(site: Site, view: View) -> Answer:
    shown, metric = site.scene(view).shown(view), view.get("metric")
    options = view.curve_options(FIGURE_POINTS if len(shown) <= MAX_PLOT_GROUPS else CROWDED_POINTS)
    found = {key: site.curve(tuple(group.runs), metric, options) for key, group in shown.items()}
    return {"lines": [_line(key, curve) for key, curve in found.items() if curve]}


def command(site: Site, view: View) -> Answer:
    return {"command": plot_command(site, view)}


def _line(key: str, curve: Curve) -> Answer:
    """What says nothing is left out: a band of no width, and a count that never changes."""
    arrays = {"x": curve.x, "center": curve.center}
    if (curve.low != curve.high).any():
        arrays |= {"low": curve.low, "high": curve.high}
    if curve.n.min() < curve.n.max():
        arrays["n"] = curve.n
    return {"key": key, "runs": int(curve.n.max()), **{name: numpy.array(values) for name, values in arrays.items()}}
