"""Outputs for SB3's Logger."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.logger import KVWriter, SeqWriter

from rla.config import VIEW_NAMES
from rla.integrations.session import FrameworkLog, log_of
from rla.metrics.recorder import Recorder
from rla.metrics.text_log import INFO
from rla.metrics.values import to_cells
from rla.monitor import sb3_protocol
from rla.run import current
from rla.run.lifecycle import OpenRun

_ITERATIONS = "time/iterations"

Excluded = Mapping[str, Any]


class Collected:
    """The cells of one step's row."""

    def __init__(self, step: int) -> None:
        self.step = step
        self.cells: dict[str, Any] = {}
        self.exclude: dict[str, list[str]] = {}

    def add(self, run: OpenRun | None, values: Mapping[str, Any], excluded: Excluded) -> None:
        for key, value in values.items():
            if sb3_protocol.is_special(value):
                sb3_protocol.write_special(run, key, value, self.step)
                continue
            names = excluded.get(key) or ()
            views = [name for name in ([names] if isinstance(names, str) else names) if name in VIEW_NAMES]
            self.cells |= (cells := to_cells(key, value))
            self.exclude |= dict.fromkeys(cells, views) if views else {}

    def clashes_with(self, other: Collected) -> bool:
        """Whether one row could not hold both. EvalCallback and the algorithm both report a step that they share."""
        return self.step != other.step or bool(self.cells.keys() & other.cells.keys() - {sb3_protocol.STEP_KEY})

    def take_in(self, other: Collected) -> None:
        self.cells |= other.cells
        self.exclude |= other.exclude


class RlaOutput(KVWriter, SeqWriter):  # type: ignore[misc]
    """Sends each dump to the current run: `model.set_logger(Logger(None, [RlaOutput()]))`."""

    def __init__(self) -> None:
        self._recorder: Recorder | None = None
        #: What the latest dumps would hold as one row.
        self._written = Collected(0)
        #: The Logger's own dicts, which it fills again after each dump.
        self._pending: tuple[Mapping[str, Any], Excluded] = ({}, {})

    def write(self, key_values: Mapping[str, Any], key_excluded: Excluded, step: int = 0) -> None:
        recorder, run = current.recorder, current.run
        if recorder is not self._recorder and run:
            # Before the run's own hooks, one of which shows the last values.
            run.observers.before_end.add(lambda status: self._write_pending(recorder), first=True)
        self._pending = key_values, key_excluded
        row = Collected(step)
        row.add(run, key_values, key_excluded)
        if recorder is not self._recorder or self._written.clashes_with(row):
            self._recorder, self._written = recorder, Collected(step)
        cells = {key: cell for key, cell in row.cells.items() if self._written.cells.get(key, ...) != cell}
        self._written.take_in(row)
        if run:
            log_of(run).write(cells, step, True, row.exclude)
        else:
            for key, cell in cells.items():
                recorder.record(key, cell, row.exclude.get(key))
            recorder.dump(step)

    def write_sequence(self, sequence: list[str]) -> None:
        current.recorder.text.message(INFO, " ".join(sequence))

    def close(self) -> None:
        """The files stay open until the run ends."""

    def _write_pending(self, recorder: Recorder) -> None:
        """SB3 never dumps the values of its last update."""
        if recorder is self._recorder is current.recorder and current.run and not current.run.status.stop_signal:
            self.write(*self._pending, self._written.step)
            self._pending = ({}, {})


class StepRows(KVWriter, SeqWriter):  # type: ignore[misc]
    """The callback's output. It gathers the dumps of a step into one row, written when the step is over.

    A dump that has a key of that row again, as when several episodes end at once, starts another row.

    An on-policy algorithm dumps before it updates, so SB3 reports each update one dump late. Here `after_update`
    adds those values to the step that they were computed at.
    """

    def __init__(self, log: FrameworkLog, shows: bool) -> None:
        self.row: Collected | None = None
        #: SB3 counts its iterations from 0 after a resume, and so may also dump at the wrong ones.
        self.iterations_before, self.log_interval = 0, 1
        self._log, self._shows = log, shows
        #: Pending in the logger, but already logged or passed over.
        self._of_update: dict[str, Any] = {}
        #: The latest write's values. The one at the end of training leaves them pending.
        self._latest: dict[str, Any] = {}

    def write(self, key_values: Mapping[str, Any], key_excluded: Excluded, step: int = 0) -> None:
        values = {key: value for key, value in key_values.items() if self._of_update.get(key, ...) is not value}
        self._of_update, self._latest = {}, values
        if _ITERATIONS in values:
            values[_ITERATIONS] += self.iterations_before
            if values[_ITERATIONS] % self.log_interval:
                values = {key: value for key, value in values.items() if not key.startswith(("time/", "rollout/"))}
                if not values:
                    return
        self._add(values, key_excluded, step)

    def after_update(self, logger: Any, step: int) -> None:
        self._of_update = {key: value for key, value in logger.name_to_value.items() if key.startswith("train/")}
        if self.row is not None and self.row.step == step:
            values = {key: value for key, value in self._of_update.items() if self._latest.get(key, ...) is not value}
            self._add(values, logger.name_to_excluded, step)

    def flush(self, *_: object) -> None:
        row, self.row = self.row, None
        if row is not None:
            self._log.write(row.cells, row.step, self._shows, row.exclude)

    def write_sequence(self, sequence: list[str]) -> None:
        text = self._log.run.folder.text
        (text.message if self._shows else text.to_files)(INFO, " ".join(sequence))

    def close(self) -> None:
        self.flush()

    def _add(self, values: Mapping[str, Any], excluded: Excluded, step: int) -> None:
        new = Collected(step)
        new.add(self._log.run, values, excluded)
        if self.row is None or self.row.clashes_with(new):
            self.flush()
            self.row = new
        else:
            self.row.take_in(new)
