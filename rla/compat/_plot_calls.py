"""`plot_func`, `plot_res_func` and `plot_saved_images`: which runs and files are meant, and what lines are called."""

from __future__ import annotations

import fnmatch
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rla.analysis.figures import Formula
from rla.compat._selection import as_list, matching, nothing_found
from rla.compat.const import DEFAULT_X_NAME
from rla.errors import ConfigError, RunNotFoundError, did_you_mean
from rla.store.params import flatten
from rla.store.paths import LOG, PathLike, absolute, task_folder
from rla.stored.run import StoredRun, paths_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOT_FOUND = "NF"

Names = str | Iterable[str]
Namer = Callable[[dict[str, Any], str], str]

_PIXEL_FORMATS = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
_STEP = re.compile(r"(-?[0-9]{1,19})-(.+)")


def default_key_to_legend(
    parse_dict: Mapping[str, Any], split_keys: Iterable[str], y_name: str, use_y_name: bool = True
) -> str:
    pairs = ", ".join(f"{key}={parse_dict.get(key, NOT_FOUND)}" for key in split_keys)
    return f"{y_name}: {pairs}" if pairs and use_y_name else pairs or y_name


def plot_func(
    data_root: PathLike,
    task_table_name: str,
    regs: Names,
    split_keys: Names,
    metrics: Names,
    use_buf: bool = False,
    verbose: bool = False,
    *,
    hp_filter_dict: Mapping[str, Any] | None = None,
    regs2legends: Names | None = None,
    key_to_legend_fn: Callable[..., object] | None = None,
    split_by_metrics: bool = True,
    **options: Any,
) -> Figure:
    """A panel per metric, and a line per legend text. docs/migration.md lists the `options`."""
    from rla.compat._plot_drawing import draw

    root = absolute(data_root)
    patterns, keys, names = as_list(regs), as_list(split_keys), as_list(metrics)
    by_pattern = [matching(root, task_folder(task_table_name), pattern) for pattern in patterns]
    if not any(by_pattern):
        raise nothing_found(root, task_table_name, patterns)
    by_pattern = _filtered(by_pattern, hp_filter_dict or {})
    name_of = key_to_legend_fn or default_key_to_legend
    shares_panel = not split_by_metrics
    last = [shares_panel] if _takes_use_y_name(name_of) else []
    text = Formula if key_to_legend_fn else str
    lines = _lines(
        by_pattern, keys, names, regs2legends, shares_panel, lambda known, y: text(name_of(known, keys, y, *last))
    )
    return draw(root, lines, split_by_metrics, verbose=verbose, **options)


def plot_res_func(
    prefix_dir: PathLike,
    regs: Names,
    param_keys: Names,
    value_keys: Names,
    scale_dict: Mapping[str, Any] | None = None,
    replace_legend_keys: Names | None = None,
    *,
    key_to_legend_fn: Callable[[list[str], str], object] | None = None,
    split_by_metrics: bool = False,
    **options: Any,
) -> Figure:
    """The older call: `prefix_dir` is `<root>/log/<task>`, and the metrics share a panel."""
    from rla.compat._plot_drawing import draw

    keys, names = as_list(param_keys), as_list(value_keys)
    root, by_pattern = _below(absolute(prefix_dir), as_list(regs))

    def name_of(known: dict[str, Any], metric: str) -> str:
        if key_to_legend_fn:
            return Formula(key_to_legend_fn([f"{key}={known[key]}" for key in keys], metric))
        return default_key_to_legend(known, keys, metric, len(names) > 1 and not split_by_metrics)

    lines = _lines(by_pattern, keys, names, replace_legend_keys, not split_by_metrics, name_of)
    return draw(root, lines, split_by_metrics, scale_dict=scale_dict, **options)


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
        found = [matching(log.parent, None, f"{folder.relative_to(log).as_posix()}/{each}") for each in patterns]
        if any(found):
            return log.parent, found
    log = log_folders[0]
    raise nothing_found(log.parent, None if log == folder else folder.relative_to(log).as_posix(), patterns)


def _params_of(run: StoredRun) -> dict[str, Any]:
    """By dotted key too."""
    params = run.params
    return params | flatten(params)


def _filtered(by_pattern: list[list[StoredRun]], wanted: Mapping[str, Any]) -> list[list[StoredRun]]:
    known = {run: _params_of(run) for runs in by_pattern for run in runs} if wanted else {}
    for key, values in wanted.items():
        choices = list(values) if isinstance(values, Iterable) and not isinstance(values, str | Mapping) else [values]
        had = {run: known[run].get(key, NOT_FOUND) for runs in by_pattern for run in runs}
        by_pattern = [[run for run in runs if any(_is_same(had[run], c) for c in choices)] for runs in by_pattern]
        if not any(by_pattern):
            seen = sorted({str(value) for value in had.values()})
            hint = f" The runs have: {', '.join(seen[:20])}."
            if seen == [NOT_FOUND]:
                hint = did_you_mean(key, {name for params in known.values() for name in params})
            raise RunNotFoundError(f"hp_filter_dict leaves no run: none has {key!r} in {choices}.{hint}")
    return by_pattern


def _is_same(value: Any, choice: Any) -> bool:
    """Filters often spell numbers as text, and '1e-3' is 0.001."""
    if str(value) == str(list(choice) if isinstance(choice, tuple) else choice):
        return True
    try:
        return float(value) == float(choice)
    except (TypeError, ValueError, OverflowError):
        return False


def _lines(
    by_pattern: Sequence[list[StoredRun]],
    keys: list[str],
    metrics: list[str],
    legends: Names | None,
    shares_panel: bool,
    name_of: Namer,
) -> dict[str, dict[str, list[StoredRun]]]:
    """By metric and legend text. Runs that get the same text are averaged."""
    from rla.analysis.selecting.groups import sort_key

    metrics = [metric for metric in metrics if metric != DEFAULT_X_NAME] or metrics
    if not metrics:
        raise ConfigError("A figure needs a metric, such as ['reward'].")
    given = as_list(legends)
    if given and len(given) != len(by_pattern):
        raise ConfigError(f"There are {len(given)} legends for {len(by_pattern)} regs. Give one for each.")
    # Several patterns may find one run, and it counts once.
    unique = {run.log_dir: run for runs in by_pattern for run in runs}
    known = {run: dict.fromkeys(keys, NOT_FOUND) | _params_of(run) for run in unique.values()}
    ordered = sorted(known, key=lambda run: [sort_key(known[run][key]) for key in keys])
    lines: dict[str, dict[str, list[StoredRun]]] = {metric: {} for metric in metrics}
    for metric, named in lines.items():
        if given:
            prefix = f"{metric}: " if shares_panel and len(lines) > 1 else ""
            pairs: list[tuple[str, StoredRun]] = [
                (Formula(f"{prefix}{text}"), unique[run.log_dir])
                for text, runs in zip(given, by_pattern, strict=True)
                for run in runs
            ]
        else:
            pairs = [(name_of(dict(known[run]), metric), run) for run in ordered]
        for text, run in dict.fromkeys(pairs):
            named.setdefault(text, []).append(run)
    return lines


def plot_saved_images(
    data_root: PathLike,
    task_table_name: str,
    regs: str | Iterable[str],
    img_names: str | Iterable[str],
    save_name: PathLike | None = None,
) -> Figure:
    """A row per run. A name is a glob within the results directory; one without its step means the latest."""
    from rla.analysis.figures.images import MAX_TILES, tile
    from rla.compat._plot_drawing import finish, target_of

    root, patterns, names = absolute(data_root), as_list(regs), as_list(img_names)
    runs = {run.log_dir: run for each in patterns for run in matching(root, task_folder(task_table_name), each)}
    if not runs:
        raise nothing_found(root, task_table_name, patterns)
    rows = []
    for run in runs.values():
        if files := [file for name in names for file in _files(run.results_dir, name)]:
            rows.append((f"{run.record_date} {' '.join(paths_of(run).name.split('&')[1:])}", files))
    if not rows:
        raise RunNotFoundError(f"None of these {len(runs)} runs has an image {names} in its results directory.")
    if (count := len(rows) * max(len(files) for _, files in rows)) > MAX_TILES:
        raise ConfigError(f"{count} images do not fit a figure; the most is {MAX_TILES}. Narrow regs or img_names.")
    return finish(tile(rows), target_of(root, save_name))


def _files(folder: Path, name: str) -> list[Path]:
    """In the order of their steps."""

    def is_meant(file: Path) -> bool:
        places = (file.relative_to(folder).as_posix(), file.relative_to(folder).with_suffix("").as_posix())
        return any(place == name or fnmatch.fnmatchcase(place, name) for place in places)

    stepped = []
    for file in folder.rglob("*"):
        if file.suffix.lower() in _PIXEL_FORMATS and file.is_file():
            match = _STEP.fullmatch(file.name)
            stepped.append((int(match[1]), file, file.with_name(match[2])) if match else (0, file, file))
    stepped.sort()
    latest = {stepless: file for _, file, stepless in stepped if is_meant(stepless)}
    return [file for _, file, _ in stepped if is_meant(file)] or list(latest.values())
