"""`plot_saved_images`: which of a run's images a name means."""

from __future__ import annotations

import contextlib
import fnmatch
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rla.compat._selection import as_list, chosen, distinct, print_found
from rla.errors import ConfigError, RunNotFoundError
from rla.store.paths import PathLike, absolute
from rla.stored.run import paths_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PIXEL_FORMATS = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
_STEP = re.compile(r"(-?[0-9]{1,19})-(.+)")


class _Image(NamedTuple):
    """Sorts oldest first. The step goes before the file's time, which a copy or a sync changes."""

    step: float
    modified: int
    file: Path
    stepless: Path


def plot_saved_images(
    data_root: PathLike,
    task_table_name: str,
    regs: str | Iterable[str],
    img_names: str | Iterable[str],
    hp_filter_dict: Mapping[str, Any] | PathLike | None = None,
    verbose: bool = False,
    max_keep_num: int | None = 1,
    summarize_res: bool = True,
    *,
    save_name: PathLike | None = None,
) -> Figure:
    """A row per run, with the newest `max_keep_num` images of each name. A name is a glob within `results_dir`.

    A path in the place of `hp_filter_dict` is taken for `save_name`.
    """
    from rla.analysis.aggregating.estimators import check_count
    from rla.analysis.figures.images import MAX_TILES, tile
    from rla.compat._plot_drawing import finish, target_of

    if isinstance(hp_filter_dict, str | os.PathLike):
        hp_filter_dict, save_name = None, hp_filter_dict
    most = max_keep_num or 0
    check_count("max_keep_num", most, 0, 2**63)
    root, patterns, names = absolute(data_root), as_list(regs), as_list(img_names)
    by_pattern = chosen(root, task_table_name, patterns, hp_filter_dict or {}, verbose)
    runs = distinct(by_pattern)
    rows, notes = [], {}
    for run in runs:
        images = _images(run.results_dir)
        by_name = {name: _meant(images, run.results_dir, name)[-most:] for name in names}
        notes[run] = "; ".join(f"{name}: {len(files) or 'not found'}" for name, files in by_name.items())
        if any(by_name.values()):
            label = f"{run.record_date} {' '.join(paths_of(run).name.split('&')[1:])}"
            rows.append((label, [file for files in by_name.values() for file in files]))
    if summarize_res:
        print_found(patterns, by_pattern, notes)
    if not rows:
        raise RunNotFoundError(f"None of these {len(runs)} runs has an image {names} in its results directory.")
    count = len(rows) * max(len(files) for _, files in rows)
    if count > MAX_TILES:
        remedy = "Narrow regs or img_names, or lower max_keep_num."
        raise ConfigError(f"{count} images do not fit a figure; the most is {MAX_TILES}. {remedy}")
    return finish(tile(rows), target_of(root, save_name))


def _images(folder: Path) -> list[_Image]:
    images = []
    for file in folder.rglob("*"):
        if file.suffix.lower() in _PIXEL_FORMATS and file.is_file():
            match = _STEP.fullmatch(file.name)
            step, name = (int(match[1]), match[2]) if match else (-math.inf, file.name)
            images.append(_Image(step, file.stat().st_mtime_ns, file, file.with_name(name)))
    return sorted(images)


def _meant(images: list[_Image], folder: Path, name: str) -> list[Path]:
    """By the strictest reading of `name` that finds any."""

    def fits_loosely(file: Path) -> bool:
        """With or without the suffix, and `*` crosses slashes."""
        place = file.relative_to(folder)
        spellings = (place.as_posix(), place.with_suffix("").as_posix())
        return any(each == name or fnmatch.fnmatchcase(each, name) for each in spellings)

    globbed: set[Path] = set()
    with contextlib.suppress(ValueError, NotImplementedError, IndexError):  # such as "", "." or an absolute path
        globbed.update(folder.glob(name))
    return (
        [image.file for image in images if not globbed.isdisjoint([image.file, *image.file.parents])]
        or [image.file for image in images if fits_loosely(image.file)]
        or [image.file for image in images if fits_loosely(image.stepless)]
    )
