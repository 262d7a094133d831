"""`plot_saved_images`: which files of each run are meant."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from rla.compat._selection import as_list, matching, nothing_found
from rla.errors import ConfigError, RunNotFoundError
from rla.store.paths import PathLike, absolute, task_folder
from rla.stored.run import paths_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PIXEL_FORMATS = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
_STEP = re.compile(r"(-?[0-9]{1,19})-(.+)")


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
    return finish(tile(rows, in_pyplot=True), target_of(root, save_name))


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
