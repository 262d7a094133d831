"""What a report holds: the answers that the page needs to show one view again."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from rla.errors import RunNotFoundError
from rla.viewer import overview, sweeps
from rla.viewer.api import ask
from rla.viewer.charts import options_for
from rla.viewer.comparison import diff, without_source
from rla.viewer.report_charts import ReportCharts
from rla.viewer.site import MAX_LINES, Site, run_id
from rla.viewer.view import View
from rla.viewer.wire import Answer

MAX_METRICS = 100
#: Starts the entries for what is on screen and not in the page's address. See carried.js.
CARRIED = "screen."

_RUN_PARTS = ("about", "log", "output", "system", "timing", "media")


def answers(site: Site, given: View) -> Answer:
    carried = View(tuple(pair for pair in given.pairs if pair[0].startswith(CARRIED)))
    view = _narrowed(site, View(tuple(pair for pair in given.pairs if not pair[0].startswith(CARRIED))))
    # The file zooms and hides lines by itself.
    whole = view.having(run=None, other=None, xlim=None, hide=None).with_panels()
    whole.curve_options(2)
    grouping = site.grouping(whole)
    if not grouping.runs:
        raise RunNotFoundError(f"No run in {site.root} matches. Check the root, task, date and filter.")
    chartable = overview.chartable(grouping)
    metrics = _held(view.searched(chartable), [*(view.all("pin") or ()), carried.get(f"{CARRIED}curve")])
    modes = {"grouped": whole.having(each=None), "each": whole.having(each="1")}
    charts = ReportCharts(site)
    newest = [run_id(run) for run in grouping.runs[-MAX_LINES:]]
    left_out = 0 if view.get("run") else len(site.catalog.problems)
    return {
        "view": view.query,
        "carried": carried.query,
        "written": datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        "root": overview.summary_of(site, grouping.runs) | {"path": site.root.name, "problem_count": left_out},
        "table": overview.table_of(grouping, whole),
        "overview": {
            mode: _holding(overview.overview(site, each.having(hide=view.all("hide"))), metrics)
            for mode, each in modes.items()
        },
        "scores": ask(site, "scores", whole.having(hide=view.all("hide"))),
        "curves": charts.of_views(metrics, _chart_views(site, view, modes)),
        "comparison": _comparison(site, view, carried, metrics, charts) if view.get("page") == "diff" else None,
        "sweep": _sweep(site, view) if view.get("page") == "sweep" else None,
        "xs": charts.xs,
        "runs": {name: _run_pages(site, view, name, metrics) for name in newest},
    }


def _narrowed(site: Site, view: View) -> View:
    """A report holds logs and commands, so from the page of some runs it must not take the others along."""
    page = view.get("page")
    if page == "sweep":
        name = view.get("sweep", next(iter(site.sweeps.names()), ""))
        others = dict.fromkeys(("task", "only", "pick", "latest", "run", "other", "rank"))
        return view.having(sweep=name, where=sweeps.filter_for(name), **others)
    if page not in ("run", "diff"):
        view = view.having(run=None, other=None, rank=None)
        # The table lists the runs that these two keep out of the charts.
        return view.having(only=None, latest=None) if page == "runs" else view
    names = [view.get("run")]
    if page == "diff":
        names += view.all("other") or ()
        view = view.having(search=None, rank=None)
    runs = [run_id(site.run(name)) for name in names]
    return view.having(only="1", pick=runs, each="1", **dict.fromkeys(("task", "where", "latest", "by", "hide")))


def _sweep(site: Site, view: View) -> Answer:
    """Without the names of the other sweeps."""
    return sweeps.sweep(site, view.keeping(("sweep", "metric"))) | {"sweeps": [view.get("sweep")]}


def _held(metrics: Sequence[str], preferred: Sequence[str]) -> list[str]:
    held = set(sorted(metrics, key=lambda name: name not in preferred)[:MAX_METRICS])
    return [name for name in metrics if name in held]


def _holding(answer: Answer, metrics: Sequence[str]) -> Answer:
    """An overview that offers only the report's metrics."""
    if "error" in answer:
        return answer
    held = [name for name in answer["metrics"] if name in metrics]
    return answer | {"metrics": held, "metric_count": len(answer["metrics"])}


def _chart_views(site: Site, view: View, modes: dict[str, View]) -> dict[str, View]:
    """`opening` is the view on screen, if its zoom or hidden lines give it other points than the whole has."""
    x = overview.x_axis(site, modes["each"])
    views = {mode: each.having(x=x) for mode, each in modes.items()}
    mode = "each" if view.get("each") else "grouped"
    opening = views[mode].having(xlim=view.get("xlim"), hide=view.all("hide"))
    if view.get("page") != "diff" and options_for(site, opening) != options_for(site, views[mode]):
        views["opening"] = opening
    return views


def _comparison(site: Site, view: View, carried: View, metrics: Sequence[str], charts: ReportCharts) -> Answer:
    runs, metric, xlim = view.ticked, carried.get(f"{CARRIED}curve"), carried.get(f"{CARRIED}curve_xlim")
    return {
        "diff": without_source(diff(site, view)),
        "curves": [(name, charts.of_comparison(runs, name)) for name in metrics],
        "zoomed": charts.of_comparison(runs, metric, xlim) if xlim else None,
    }


def _run_pages(site: Site, view: View, name: str, metrics: Sequence[str]) -> Answer:
    of_run = View().having(run=name, rank=view.get("rank"))
    pages = {part: ask(site, part, of_run) for part in _RUN_PARTS}
    pages["overview"] = _holding(ask(site, "overview", of_run.having(x=view.all("x"))), metrics)
    if view.get("page") == "run" and view.get("tab") in ("log", "output") and view.get("find"):
        pages[view.get("tab")]["found"] = ask(site, view.get("tab"), of_run.having(find=view.get("find")))
    return pages
