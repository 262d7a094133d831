"""Event files for runs that lack them, and a folder that shows TensorBoard just some runs."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from rla.analysis.progress import with_progress
from rla.analysis.selecting.fields import Fields
from rla.analysis.selecting.groups import differing_params, spell
from rla.metrics.history import RECORD_FILE
from rla.metrics.rows import STEP, TIMESTAMP, encode
from rla.store.paths import legal_name
from rla.stored.reading.sources import metrics_file, read_rows
from rla.stored.run import StoredRun, paths_of, shown_name
from rla.text.notices import warn


def write_events(run: StoredRun, record: Path, folder: Path) -> None:
    """Into `folder/tb/events`."""
    from rla.metrics.views.tensorboard_view import TensorBoardView

    view = TensorBoardView(run.log_dir, run.params)
    view.path = folder / view.path.relative_to(run.log_dir)
    view.rebuild(record, record.stat().st_size)
    view.close()


def gather(runs: Sequence[StoredRun], logdir: Path) -> None:
    """Fills `logdir` with a link per run, called by its name and the parameters that differ. The runs are only read."""
    fields = Fields(runs)
    differing = differing_params(fields)
    for run, params in with_progress(list(zip(runs, fields.params, strict=True)), "Gathering events"):
        settings = ",".join(f"{key}={spell(params[key])}" for key in differing if key in params)
        label = " ".join(filter(None, [shown_name(run), settings]))
        # Brackets would be patterns to TensorBoard's Python loader.
        name = legal_name(f"{run.record_date.replace('/', '-')} {label}".strip().replace("[", "(").replace("]", ")"))
        place = logdir / paths_of(run).task_folder / name
        place.parent.mkdir(parents=True, exist_ok=True)
        try:
            _link_or_convert(run, place)
        except OSError as error:
            warn(f"a run is left out. {error}")


def _link_or_convert(run: StoredRun, place: Path) -> None:
    if folders := {file.parent for file in run.log_dir.rglob("*tfevents*")}:
        source = folders.pop() if len(folders) == 1 else run.log_dir
        try:
            place.symlink_to(source, target_is_directory=True)
        except OSError:  # Windows, without the right to make links
            shutil.copytree(source, place)
        return
    place.mkdir()
    record = file = metrics_file(run.log_dir)
    if file.name != RECORD_FILE:
        record = place / RECORD_FILE
        with record.open("wb") as copy:
            for cells in read_rows(file):
                first = {STEP: int(cells[STEP]), TIMESTAMP: 0}
                copy.write(encode(first | cells | first).line)
    write_events(run, record, place)
    for events in list(place.glob("tb/events/*")):
        events.rename(place / events.name)
