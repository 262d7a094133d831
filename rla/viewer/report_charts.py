"""The charts that a report holds: those that were on screen, and those that its reader can switch to."""

from __future__ import annotations

from collections.abc import Sequence

from rla.analysis.progress import with_progress
from rla.stored.reading.columns import Floats
from rla.viewer import charts
from rla.viewer.api import ask
from rla.viewer.shortening import shortened
from rla.viewer.site import Site
from rla.viewer.view import View
from rla.viewer.wire import Answer


class ReportCharts:
    def __init__(self, site: Site) -> None:
        self._site = site
        #: A line's `x` is a place in this list, since metrics are mostly logged at the same steps.
        self.xs: list[Floats] = []
        self._places: dict[bytes, int] = {}

    def of_views(self, metrics: Sequence[str], views: dict[str, View]) -> list[tuple[str, Answer]]:
        """For each metric, its chart in each of the views."""
        return [
            (metric, {name: self._chart(view.having(metric=metric)) for name, view in views.items()})
            for metric in with_progress(metrics, "Drawing charts")
        ]

    def of_comparison(self, runs: Sequence[str], metric: str, xlim: str = "") -> dict[str, Answer]:
        """By run. A comparison draws them as logged, whatever the other charts' settings."""
        answers = {run: ask(self._site, "curves", View().having(run=run, metric=metric, xlim=xlim)) for run in runs}
        drawn = [answer for answer in answers.values() if answer.get("lines")]
        for answer, line in zip(drawn, self._stored([answer["lines"][0] for answer in drawn]), strict=True):
            answer["lines"] = [line]
        return answers

    def _chart(self, view: View) -> Answer:
        """With each line's own caveats, so that a note counts only the lines that are shown."""
        answer = ask(self._site, "curves", view)
        if "error" in answer:
            return answer
        return answer | {"lines": self._stored(answer["lines"]), "caveats": charts.caveats_by_line(self._site, view)}

    def _stored(self, lines: Sequence[Answer]) -> list[Answer]:
        return [line | {"x": self._place_of(line["x"])} for line in shortened(lines)]

    def _place_of(self, x: Floats) -> int:
        place = self._places.setdefault(x.tobytes(), len(self.xs))
        if place == len(self.xs):
            self.xs.append(x)
        return place
