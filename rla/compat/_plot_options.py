"""The options of `plot_func` and `plot_res_func`, with RLAssistant's defaults. docs/migration.md explains each."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy

from rla.analysis.aggregating.estimators import check_choice
from rla.compat.const import DEFAULT_X_NAME
from rla.errors import ConfigError, did_you_mean
from rla.text.notices import warn

_TILINGS = ("symmetric", "vertical", "horizontal")
_NUMBERS = ("x_start", "y_bound", "rescale_idx", "resample", "smooth_step")
_MOST_POINTS = 10**7


@dataclass(frozen=True)
class Options:
    # Which values of a run count.
    x_name: str = DEFAULT_X_NAME
    x_bound: Any = None
    x_start: float | None = None
    y_bound: float | None = None
    remove_outlier: bool = False
    scale_dict: Mapping[str, Any] | None = None
    rescale_idx: float | None = None

    # How runs become a line.
    resample: int | None = None
    smooth_step: float | None = 1
    vary_len_plot: bool = False
    shaded_err: bool = True
    shaded_std: bool = False
    shaded_range: bool = True

    # The look.
    split_by_metrics: bool = False
    split_fn: Callable[[Any], Any] | None = None
    tiling: str | None = "symmetric"
    title: str | None = None
    xlabel: str | None = None
    ylabel: str | Sequence[str] | None = None
    xlim: Any = None
    ylim: Any = None
    log: bool = False
    figsize: tuple[float, float] | None = None
    colors: Any = None
    pretty: bool = False
    use_marker: bool = False
    markers: Any = None
    show_number: bool = True
    skip_legend: bool = False
    legend_outside: bool = True
    legend_ncol: int | None = None
    bound_line: Sequence[Sequence[Any]] | None = None

    #: Lists the runs of each line.
    verbose: bool = False

    def __post_init__(self) -> None:
        check_choice("tiling", self.tiling or "vertical", _TILINGS)
        for name in _NUMBERS:
            if not _is_number_or_none(getattr(self, name)):
                raise ConfigError(f"{name} is a number, not {getattr(self, name)!r}.")
        ends = list(self.x_bound) if numpy.ndim(self.x_bound) else [None, self.x_bound]
        if len(ends) != 2 or not all(map(_is_number_or_none, ends)):
            raise ConfigError(f"x_bound is a number, or two such as (0, 1000). It cannot be {self.x_bound!r}.")
        if self.rescale_idx is not None and not 1 <= self.rescale_idx < math.inf:
            raise ConfigError(f"rescale_idx is the x at which runs end, such as 100. It cannot be {self.rescale_idx}.")

    @property
    def grid_size(self) -> int:
        """0 if the rows are drawn as they were logged, which is also what a huge `resample` asks for."""
        if not self.resample or not 0 < self.resample <= _MOST_POINTS:
            return 0
        return max(int(self.resample), 2)

    @property
    def decay_steps(self) -> float:
        return self.smooth_step if self.smooth_step and self.smooth_step > 0 else 1

    @property
    def bands(self) -> list[str]:
        """By the names that `estimators` gives them."""
        shades = {"sem": self.shaded_err, "std": self.shaded_std, "range": self.shaded_range}
        return [band for band, is_on in shades.items() if is_on] or ["none"]


def options_from(**given: Any) -> Options:
    known = [field.name for field in fields(Options)]
    for name in sorted(given.keys() - known):
        warn(f"the plot option {name!r} has no effect in rla.{did_you_mean(name, known)}")
    options = Options(**{name: value for name, value in given.items() if name in known})
    if options.resample is None and options.decay_steps > 1:
        warn("smooth_step has no effect without resample. Add resample=512 to smooth the lines.")
    return options


def _is_number_or_none(value: Any) -> bool:
    return value is None or (isinstance(value, Real) and not math.isnan(value))
