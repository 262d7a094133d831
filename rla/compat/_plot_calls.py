"""`plot_func` and `plot_res_func`, with RLAssistant's arguments in its order. docs/migration.md lists the options."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rla.compat._plot_legends import Line, default_key_to_legend, lines_by_default, lines_by_function, lines_by_glob
from rla.compat._selection import as_list, chosen, distinct, matching_each, nothing_found, print_found
from rla.compat.const import DEFAULT_X_NAME
from rla.errors import ConfigError
from rla.store.paths import LOG, PathLike, absolute
from rla.stored.run import StoredRun

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from rla.compat._plot_options import Options

Names = str | Iterable[str]


def plot_func(
    data_root: PathLike,
    task_table_name: str,
    regs: Names,
    split_keys: Names,
    metrics: Names,
    use_buf: bool = False,
    verbose: bool = False,
    summarize_res: bool = True,
    x_bound: Any = None,
    xlabel: str | None = None,
    ylabel: Names | None = None,
    scale_dict: Mapping[str, Any] | None = None,
    regs2legends: Names | None = None,
    hp_filter_dict: Mapping[str, Any] | None = None,
    key_to_legend_fn: Callable[..., object] | None = None,
    split_by_metrics: bool = True,
    save_name: PathLike | None = None,
    **options: Any,
) -> Figure:
    """A panel per metric, and a line per setting of `split_keys`. `use_buf` has no effect: a cache is always used."""
    from rla.compat._plot_drawing import draw, finish, target_of
    from rla.compat._plot_options import options_from

    legends = as_list(options.pop("replace_legend_keys", regs2legends))  # its name in early versions
    settings = options_from(
        verbose=verbose,
        x_bound=x_bound,
        xlabel=xlabel,
        ylabel=ylabel,
        scale_dict=scale_dict,
        split_by_metrics=split_by_metrics,
        **options,
    )
    root, patterns, keys, names = absolute(data_root), as_list(regs), as_list(split_keys), _metrics(metrics)
    by_pattern = chosen(root, task_table_name, patterns, hp_filter_dict or {}, verbose)
    runs, shares_panel = distinct(by_pattern), not split_by_metrics
    if legends:
        lines = lines_by_glob(by_pattern, legends, names, shares_panel)
    elif key_to_legend_fn in (None, default_key_to_legend):
        lines = lines_by_default(runs, keys, names, shares_panel, _is_styled(settings))
    else:
        name_of: Any = key_to_legend_fn
        last = [shares_panel] if _takes_use_y_name(name_of) else []
        lines = lines_by_function(runs, keys, names, shares_panel, lambda known, y: name_of(known, keys, y, *last))
    if summarize_res:
        print_found(patterns, by_pattern, _legend_by_run(lines))
    return finish(draw(lines, settings), target_of(root, save_name))


def plot_res_func(
    prefix_dir: PathLike,
    regs: Names,
    param_keys: Names,
    value_keys: Names,
    scale_dict: Mapping[str, Any] | None = None,
    replace_legend_keys: Names | None = None,
    save_name: PathLike | None = None,
    resample: int | None = 1000,
    smooth_step: float | None = 1.0,
    ylabel: Names | None = None,
    x_bound: Any = None,
    y_bound: float | None = None,
    x_start: float | None = None,
    use_buf: bool = False,
    remove_outlier: bool = False,
    xlabel: str | None = None,
    key_to_legend_fn: Callable[[list[str], str], object] | None = None,
    verbose: bool = True,
    *,
    split_by_metrics: bool = False,
    **options: Any,
) -> Figure:
    """The older call: `prefix_dir` is `<root>/log/<task>`, the metrics share a panel, and lines are resampled."""
    from rla.compat._plot_drawing import draw, finish, target_of
    from rla.compat._plot_options import options_from

    legends = as_list(options.pop("regs2legends", replace_legend_keys))  # its name in late versions
    settings = options_from(
        scale_dict=scale_dict,
        resample=resample,
        smooth_step=smooth_step,
        ylabel=ylabel,
        x_bound=x_bound,
        y_bound=y_bound,
        x_start=x_start,
        remove_outlier=remove_outlier,
        xlabel=xlabel,
        split_by_metrics=split_by_metrics,
        **options,
    )
    folder, patterns, keys, names = absolute(prefix_dir), as_list(regs), as_list(param_keys), _metrics(value_keys)
    root, by_pattern = _below(folder, patterns)
    runs, shares_panel = distinct(by_pattern), not split_by_metrics
    if legends:
        lines = lines_by_glob(by_pattern, legends, names, shares_panel)
    elif key_to_legend_fn is None:
        lines = lines_by_default(runs, keys, names, shares_panel and len(names) > 1, _is_styled(settings))
    else:

        def name_of(known: dict[str, Any], metric: str) -> str:
            return str(key_to_legend_fn([f"{key}={known[key]}" for key in keys], metric))

        lines = lines_by_function(runs, keys, names, shares_panel, name_of)
    if verbose:
        print_found(patterns, by_pattern, _legend_by_run(lines))
    # RLAssistant saves in the task's folder. Programs written for rla also look where `plot_func` saves.
    in_task = target_of(root, save_name, folder.relative_to(root / LOG))
    return finish(draw(lines, settings), in_task, target_of(root, save_name))


def _metrics(given: Names) -> list[str]:
    names = list(dict.fromkeys(as_list(given)))
    if not names:
        raise ConfigError("A figure needs a metric, such as ['reward'].")
    return [name for name in names if name != DEFAULT_X_NAME] or names


def _is_styled(options: Options) -> bool:
    return options.colors is not None or options.markers is not None


def _legend_by_run(lines: list[Line]) -> dict[StoredRun, str]:
    return {run: line.text for line in reversed(lines) for run in line.runs}


def _takes_use_y_name(key_to_legend: Callable[..., object]) -> bool:
    """Those written for older versions end at `y_name`."""
    try:
        inspect.signature(key_to_legend).bind({}, [], "", False)
    except TypeError:
        return False
    return True


def _below(folder: Path, patterns: list[str]) -> tuple[Path, list[list[StoredRun]]]:
    # A task, or a folder above the root, may be called "log" too.
    if not (log_folders := [path for path in (folder, *folder.parents) if path.name == LOG]):
        raise ConfigError(f"prefix_dir is <data root>/log/<task>, and {folder} is not inside a folder called log.")
    for log in log_folders:
        found = matching_each(log.parent, None, [f"{folder.relative_to(log).as_posix()}/{each}" for each in patterns])
        if any(found):
            return log.parent, found
    log = log_folders[0]
    raise nothing_found(log.parent, None if log == folder else folder.relative_to(log).as_posix(), patterns)
