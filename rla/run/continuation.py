"""Puts a stored run's history in front of a run that has already started, as RLAssistant's programs expect.

Unlike a fork, this restores no state and does not know where the program will go on. The whole history is
copied, and the first new row shows how much of its end is logged anew.
"""

from __future__ import annotations

import functools
import shutil
import time
from array import array
from collections.abc import Callable, Iterator
from pathlib import Path

from rla.checkpoints.listing import DEFAULT_NAME, PACK_DIR, STATE_SUFFIX, Checkpoint
from rla.errors import StorageError, UsageError
from rla.metrics import attachments, history
from rla.metrics.rows import AT_FAILURE, RESUME_AFTER, STEP, TIMESTAMP, Row, encode
from rla.metrics.values import to_value
from rla.run.lifecycle import OpenRun
from rla.run.resume import read_state
from rla.store import params, reader
from rla.store.atomic import copy_file, make_folder
from rla.store.paths import RunPaths
from rla.stored import legacy
from rla.stored.reading.sources import metrics_file, read_rows
from rla.stored.run import StoredRun, paths_of


def continue_history(run: OpenRun, parent: StoredRun) -> None:
    """Copies the rows, the newest checkpoint of each name, and the program's own files."""
    paths = paths_of(parent)
    origin = run.lease.manifest.get("parent")
    if paths == run.paths or (origin and origin["record_date"] != parent.record_date):
        raise UsageError(f"This run cannot continue {parent.record_date}: it is that run, or continues another.")
    if origin or run.resume.resumed_from is not None or not run.lease.is_owner:
        return
    scanned = legacy.checkpoint_scanner(paths)(paths.checkpoint)
    saved = [found for found in scanned if not found.problem]
    # A file such as policy_100.pt only looks like a checkpoint, and the program knows it by that name.
    stems = tuple(f"{c.stem}." for c in scanned if c.name == DEFAULT_NAME or c.stem.startswith(f"{c.name}-"))
    is_programs_own = functools.partial(_is_programs_own, stems, any(found.packs for found in scanned))
    # Copies would pass for newer than what the run has saved itself, and would lack the parts of other ranks.
    adopts = run.checkpointer.last_step is None and not run.group
    newest = list({found.name: found for found in saved}.values()) if adopts else []
    try:
        _copy_new_files(parent.results_dir, run.paths.directory("results"))
        _copy_new_files(paths.checkpoint, run.paths.checkpoint, is_programs_own)
        _copy_new_files(paths.log / attachments.ATTACHMENT_DIR, run.paths.log / attachments.ATTACHMENT_DIR)
        with run.folder.recorder.lock:
            copy = _HistoryCopy(run, paths, max(min(found.step for found in saved), 1) if saved else None)
            copy.copy(_rows_of(parent), sorted(newest, key=lambda found: found.step))
    except OSError as error:
        raise StorageError(f"Cannot copy the history of {parent.record_date}: {error}") from error
    own = params.flatten(parent.params)
    changed = params.differences(parent.params, run.description.params.as_json)
    origin = {
        "task": parent.task,
        "record_date": parent.record_date,
        "step": saved[-1].step if saved else parent.step,
        "params_changed": {key: own.get(key) for key in changed},
    }
    run.lease.update({"parent": origin})


class _HistoryCopy:
    """`earliest` is the lowest step from which a program can go on.

    Rows at one step before it are set-up. Rows at several are a new count, which supersedes nothing.
    """

    def __init__(self, run: OpenRun, parent: RunPaths, earliest: int | None) -> None:
        self._run, self._folder, self._journal = run, run.folder, run.folder.journal
        self._parent = parent
        self._earliest = earliest
        self._early_steps: set[int] = set()
        self._steps = array("q")
        #: Rows for TensorBoard alone may count along another axis.
        self._has_metrics = bytearray()
        self._lines_before = self._end = 0

    def copy(self, rows: Iterator[Row], checkpoints: list[Checkpoint]) -> None:
        own = [row for row in history.current_rows(self._journal.path) if RESUME_AFTER not in (row.meta or {})]
        if own:
            self._run.resume.rewind(0, 0, is_announced=False)
        self._lines_before = self._journal.line_number(self._folder.position())
        for row in rows:
            # Each at its place in the record, so that a resume from it supersedes the right rows.
            while checkpoints and checkpoints[0].step < row.cells[STEP]:
                self._adopt(checkpoints.pop(0))
            self._journal.write(row)
            self._steps.append(row.cells[STEP])
            self._has_metrics.append(row.has_metrics)
        for checkpoint in checkpoints:
            self._adopt(checkpoint)
        self._end = self._folder.position()
        for row in own:
            self._journal.write(row)
        if self._earliest is not None:
            self._folder.recorder.before_next_row = self._make_way

    def _adopt(self, checkpoint: Checkpoint) -> None:
        checkpoint.verify()
        if checkpoint.stem + STATE_SUFFIX in checkpoint.files:
            custom_data = read_state(checkpoint).custom_data
        else:
            custom_data = legacy.tester_state(self._parent)["custom_data"] if legacy.is_legacy(self._parent.log) else {}
        write = functools.partial(_copy_payload, checkpoint)
        checkpointer = self._run.checkpointer
        with self._run.position.at_step(checkpoint.step):
            checkpointer.write(checkpointer.capture(checkpoint.name, write, checkpoint.score, custom_data))

    def _make_way(self, step: int) -> None:
        if self._earliest is None or step < self._earliest:
            self._early_steps.add(step)
            if len(self._early_steps) == 1:
                self._folder.recorder.before_next_row = self._make_way
            return
        kept = len(self._steps)
        for index in reversed(range(kept)):
            if self._steps[index] >= step:
                kept = index
            elif self._has_metrics[index]:
                break
        if kept < len(self._steps):
            end = self._journal.path.stat().st_size
            self._run.resume.rewind(self._lines_before + kept, step, is_announced=False)
            for row in history.rows_between(self._journal.path, self._end, end):
                self._journal.write(row)
            self._run.resume.announce_rewind(step)


def _rows_of(parent: StoredRun) -> Iterator[Row]:
    file = metrics_file(parent.log_dir)
    if file.name == history.RECORD_FILE:
        rows = history.current_rows(file)
        yield from (row for row in rows if not (row.meta or {}).keys() & {RESUME_AFTER, AT_FAILURE})
        return
    now = time.time()
    for cells in read_rows(file):
        step = int(cells.pop(STEP))
        values = {f"user/{key}" if key == TIMESTAMP else key: to_value(value, key) for key, value in cells.items()}
        yield encode({STEP: step, TIMESTAMP: now, **values})


def _copy_payload(checkpoint: Checkpoint, prefix: Path) -> str:
    for name in checkpoint.files:
        if not name.endswith(STATE_SUFFIX) and name != checkpoint.receipt:
            copy_file(checkpoint.path(name), Path(f"{prefix}{name.removeprefix(checkpoint.stem)}"))
    for name in checkpoint.packs:
        copy_file(checkpoint.path(name), prefix.with_name(name))
    return checkpoint.format


def _is_programs_own(stems: tuple[str, ...], has_packs: bool, name: str) -> bool:
    """Of the entries of a checkpoint directory: neither part of a checkpoint, nor TensorFlow's list of them."""
    if name == PACK_DIR:
        return not has_packs
    return not name.startswith((".", *stems)) and name != "checkpoint"


def _copy_new_files(source: Path, target: Path, is_wanted: Callable[[str], bool] = bool) -> None:
    """`is_wanted` is asked about the entries at the top."""
    if not reader.is_folder(source):
        return
    make_folder(target)
    for name, is_folder in reader.entries(source, follow_links=False):
        if not is_wanted(name):
            continue
        if is_folder:
            _copy_new_files(source / name, target / name)
        elif not reader.exists(target / name):
            shutil.copyfile(source / name, target / name, follow_symlinks=False)
