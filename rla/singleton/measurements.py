"""A tester's timers, rates and summaries."""

from __future__ import annotations

import sys
from typing import Any

from rla.metrics.board_writer import BoardWriter, record_summary_scalars
from rla.metrics.clock import Pace
from rla.metrics.text_log import INFO
from rla.monitor import memory, timers
from rla.singleton.places import Places


class Measurements(Places):
    def __init__(self) -> None:
        super().__init__()
        self._pace = Pace(starts_from_zero=True)

    def time_record(self, name: str) -> None:
        timers.time_record(name)

    def time_record_end(self, name: str) -> None:
        timers.time_record_end(name)

    def update_fph(self, cum_epochs: float) -> None:
        """Records `fph`, epochs per hour, and dumps the row."""
        if (rate := self._pace.per_hour(float(cum_epochs))) is not None:
            self._recorder.record("fph", rate)
            self._recorder.dump()

    @property
    def writer(self) -> BoardWriter:
        return BoardWriter(self._open_run("writer").folder.recorder)

    def add_summary_to_logger(self, summary: Any, name: str = "", simple_val: bool = False, freq: int = 20) -> None:
        """A serialised TensorFlow summary goes to TensorBoard once per `freq` steps.

        With `simple_val`, its scalars are logged as a row instead, as `<name>/<tag>`.
        """
        if simple_val:
            record_summary_scalars(self._recorder, summary, name)
            self._recorder.dump()
        elif self._recorder.is_due(f"$rla summary {name}", freq):
            self.writer.add_summary(summary)

    def add_graph(self, sess: Any) -> None:
        self.writer.add_graph(sess)

    def print_large_memory_variable(self) -> None:
        """The caller's ten largest variables, to the log and TensorBoard."""
        caller = sys._getframe(1)
        largest = memory.largest({**caller.f_globals, **caller.f_locals})
        lines = [f"{name}: {memory.format_bytes(size)}" for name, size in largest]
        self._recorder.text.message(INFO, "\n  ".join(["Largest variables:", *lines]))
        BoardWriter(self._recorder).add_text("large_memory", "  \n".join(lines))
