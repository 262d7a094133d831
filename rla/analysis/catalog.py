"""The runs under a data root."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

from rla.errors import RlaError, RunNotFoundError, UnreadableError, did_you_mean
from rla.metrics.rows import STEP
from rla.store import reader
from rla.store.batches import is_batch
from rla.store.finder import list_runs, list_tasks
from rla.store.manifest import MANIFEST_FILE
from rla.store.paths import DEFAULT_ROOT, LOG, PathLike, RunPaths, absolute, matches_date
from rla.stored.run import StoredRun
from rla.text.notices import warn

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

    from rla.analysis.scores import Scores

#: A figure has no room for more points per curve.
FIGURE_POINTS = 1000


class Runs(Sequence[StoredRun]):
    """Stored runs, oldest first."""

    def __init__(self, runs: Iterable[StoredRun]) -> None:
        self._runs = list(runs)

    def __len__(self) -> int:
        return len(self._runs)

    def __iter__(self) -> Iterator[StoredRun]:
        return iter(self._runs)

    @overload
    def __getitem__(self, index: int | str) -> StoredRun: ...
    @overload
    def __getitem__(self, index: slice) -> Runs: ...
    def __getitem__(self, index: int | str | slice) -> StoredRun | Runs:
        """Text is a run's name, or whatever else a command takes as RUN."""
        if isinstance(index, str):
            from rla.analysis.selecting.references import References

            return References(self._runs).one(index)
        return Runs(self._runs[index]) if isinstance(index, slice) else self._runs[index]

    def __repr__(self) -> str:
        shown = [*map(repr, self._runs[:10]), *(["..."] if len(self) > 10 else [])]
        return f"<Runs ({len(self)}): {', '.join(shown)}>"

    def __add__(self, other: Iterable[StoredRun]) -> Runs:
        """The runs of both, from any roots. One that is in both, if only as a copy, counts once."""
        from rla.analysis.selecting.copies import without_copies

        runs = [*self._runs, *other] if isinstance(other, Iterable) else None
        if runs is None or not all(isinstance(run, StoredRun) for run in runs):
            return NotImplemented
        return Runs(without_copies(runs))

    def latest(self) -> Runs:
        """Of runs with equal task and parameters, only the newest. Time-stamped names and folders do not count."""
        from rla.analysis.selecting.guessing import latest

        return Runs(latest(self._runs))

    def where(self, condition: str) -> Runs:
        """Those that meet a filter such as "lr < 1e-3 and max(reward) > 100"."""
        from rla.analysis.selecting.filters import select

        return Runs(select(self._runs, condition))

    def table(self) -> pandas.DataFrame:
        """One row per run: what it is, its parameters by dotted key, and the last value of each metric."""
        from rla.analysis.export import runs_table

        return runs_table(self._runs)

    def curves(
        self,
        metric: str,
        by: str | Iterable[str] = (),
        x: str = STEP,
        stat: str = "mean",
        band: str | None = "ci",
        *,
        smooth: float = 0,
        points: int | None = None,
        confidence: float = 0.95,
        seed: int = 0,
        bins: int | None = None,
        common_range: bool = False,
    ) -> pandas.DataFrame:
        """The `by` columns, `x`, `center`, `low`, `high` and `n`, the number of runs that reach that x.

        `stat` is "mean", "median" or "iqm". `band` is "ci" (bootstrap), "std", "sem", "range" or None.
        `smooth` is a weight below 1 or a window of points. Runs are interpolated, never extrapolated.
        Beyond `points`, nearby rows are averaged. With `bins`, each run is first averaged within so many equal
        stretches of x. `common_range` keeps only the x that all runs of a group reach.
        """
        from rla.analysis.aggregating.curves import CurveOptions, curves_frame

        options = CurveOptions(x, stat, band or "none", smooth, points, confidence, seed, None, bins, common_range)
        return curves_frame(self._runs, metric, by, options)

    def plot(
        self,
        metric: str | Iterable[str],
        by: str | Iterable[str] = (),
        x: str = STEP,
        stat: str = "mean",
        band: str | None = "ci",
        *,
        smooth: float = 0,
        points: int | None = FIGURE_POINTS,
        confidence: float = 0.95,
        seed: int = 0,
        panel: str | None = None,
        title: str | None = None,
        xlabel: str | None = None,
        ylabel: str | None = None,
        logx: bool = False,
        logy: bool = False,
        xlim: tuple[float, float] | None = None,
        ylim: tuple[float, float] | None = None,
        label: Callable[[dict[str, Any]], str] | None = None,
        save: PathLike | None = None,
        bins: int | None = None,
        common_range: bool = False,
        ax: Any = None,
        colors: Mapping[str, Any] | None = None,
        caption: bool | str = True,
        mathtext: bool = False,
        names: Mapping[str, str] | None = None,
        size: tuple[float, float] | None = None,
    ) -> Figure:
        """`curves` as a figure, with a panel per metric and per value of the parameter `panel`.

        `label` names a group, given its `by` values. `names` maps a text of the figure to the one to show, and
        `colors` a legend text to a colour. `ax` is one of the caller's own Axes for each panel. `caption` says under
        the legend what line and band mean. With `mathtext`, `$...$` is mathematics. `size` is the width and height in
        inches. `save` is a PNG, PDF or SVG file.
        """
        from rla.analysis.aggregating.curves import CurveOptions
        from rla.analysis.figures import canvas
        from rla.analysis.figures.curves import Look
        from rla.analysis.figures.grid import Grid
        from rla.analysis.naming import Naming

        options = CurveOptions(
            x, stat, band or "none", smooth, points, confidence, seed, xlim, bins, common_range, logx
        )
        look = Look(title, xlabel, ylabel, logx, logy, xlim, ylim, size, ax=ax)
        target = canvas.checked_target(save)
        figure = Grid(self._runs, by, panel, options, look, Naming(names, colors, mathtext, label), caption).draw(
            metric
        )
        canvas.save_figure(figure, target)
        return figure

    def scores(
        self,
        metric: str,
        by: str | Iterable[str] = (),
        env: str | None = None,
        *,
        reduce: str = "last",
        last: int = 1,
        normalize: Mapping[Any, Sequence[float]] | None = None,
        target: float = 1.0,
        resamples: int = 10_000,
        confidence: float = 0.95,
        seed: int = 0,
        at: float | None = None,
        x: str = STEP,
    ) -> Scores:
        """A score per run: the mean of its `last` values, or with `reduce` their "max", "min", "mean" or "auc".

        "auc" is the area under the curve, divided by the span of x. `at` gives the score as of that x.
        `env` names the parameter that holds the environment. `normalize` gives for each environment the
        scores that count as 0 and 1. The optimality gap is measured from `target`.
        """
        from rla.analysis.aggregating.score_statistics import Bootstrap
        from rla.analysis.aggregating.scoring import Scoring, collect_scores
        from rla.analysis.scores import Scores

        bootstrap = Bootstrap(resamples, confidence, seed)
        scoring = Scoring(metric, x, reduce, last, at, normalize)
        return Scores(scoring, *collect_scores(self._runs, by, env, scoring), target, bootstrap)


def runs(root: PathLike = DEFAULT_ROOT, task: str | None = None, date: str = "*", where: str | None = None) -> Runs:
    """`date` is a glob over record dates; one that ends at a year, month or day takes all of it."""
    from rla.analysis.progress import with_progress

    folder = absolute(root)
    if not reader.is_folder(folder):
        raise RunNotFoundError(f"The data root {folder} does not exist. Pass the folder that holds log/.")
    unread: list[str] = []
    found = list_runs(folder, task, unread.append)
    if found and task is not None and is_batch(found[0]):
        found = []
    is_unknown_task = not found and not unread and task is not None
    tasks = list_tasks(folder / LOG, lambda text: None) if is_unknown_task else []
    if task is not None and tasks:
        warn(f"{folder} has no runs of task {task!r}.{did_you_mean(task, [other for other in tasks if other != task])}")
    elif not found and not os.path.exists(folder / LOG):
        above = [path.parent for path in (folder, *folder.parents) if path.name == LOG]
        if above:
            warn(f"{folder} is not a data root. Did you mean {above[0]}?")
    chosen = [paths for paths in found if date == "*" or matches_date(date, paths.day, paths.name)]
    opened = Runs(filter(None, (_open(paths, unread) for paths in with_progress(chosen, "Listing runs"))))
    if causes := list(dict.fromkeys(unread)):
        warn(causes[0] + (f" {len(causes) - 1:,} more cannot be read." if causes[1:] else ""))
    return opened if where is None else opened.where(where)


def _open(paths: RunPaths, unread: list[str]) -> StoredRun | None:
    try:
        return StoredRun(paths)
    except FileNotFoundError:
        warn(f"{paths.log} is left out: it has no {MANIFEST_FILE}. It may be on its way from another machine.")
    except UnreadableError as error:
        unread.append(f"a run is left out. {error}")
    except (RlaError, OSError, RecursionError) as error:
        warn(f"a run is left out. {error} `rla rm {paths.record_date}` moves it to the trash.")
    return None
