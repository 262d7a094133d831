"""A captured script is started again. It may begin anew, or go on from a checkpoint of its own that rla cannot see.

Its first point on an earlier curve shows which: the history is taken back to just before that step.
"""

from __future__ import annotations

from collections.abc import Iterator

from rla.metrics import history
from rla.metrics.rows import STEP, Row, decode
from rla.run.lifecycle import OpenRun


class Restart:
    def __init__(self, run: OpenRun, may_begin_anew: bool) -> None:
        """`may_begin_anew`: the script has not asked to continue the run, so rows that make no curve do not stay."""
        self._run = run
        self._folder = folder = run.folder
        self._start = self._read_up_to = folder.position()
        spans: dict[str, tuple[int, int]] = {}
        for _, row in self._earlier_rows():
            step = row.cells[STEP]
            for key in list(row.cells)[2:]:
                least, greatest = spans.get(key, (step, step))
                spans[key] = min(least, step), max(greatest, step)
        #: By key, its first step. A value that is logged once, in the set-up, shows nothing.
        self._curves = {key: least for key, (least, greatest) in spans.items() if least < greatest}
        if self._curves:
            for hook in (run.observers.on_row, run.observers.on_heartbeat, run.observers.before_end):
                hook.add(self._look)
        elif may_begin_anew:
            run.resume.rewind(0, 0)

    def _earlier_rows(self) -> Iterator[tuple[int, Row]]:
        for number, line in history.numbered_current_lines(self._folder.journal.path, self._start):
            if row := decode(line):
                yield number, row

    def _look(self, *_: object) -> None:
        """In the record, which has the workers' rows too."""
        if not self._curves:
            return
        recorder, record = self._folder.recorder, self._folder.journal.path
        with recorder.lock:
            recorder.write_open_rows(only_complete=True)
            start, self._read_up_to = self._read_up_to, history.end_of_whole_lines(record)
            for row in history.rows_between(record, start, self._read_up_to):
                if key := next((key for key in row.cells if key in self._curves), None):
                    curves, self._curves = self._curves, {}
                    self._go_back_before(key, row.cells[STEP], curves[key])
                    return

    def _go_back_before(self, key: str, step: int, first_step: int) -> None:
        line = 0
        if step > first_step:
            later = (number for number, row in self._earlier_rows() if key in row.cells and row.cells[STEP] >= step)
            if (line := next(later, 0) - 1) < 0:
                return
        # Readers take a row that was open before a marker for superseded.
        self._folder.recorder.write_open_rows()
        journal = self._folder.journal
        journal.supersede_after(line, step)
        # What this start has logged so far went with the rest.
        for row in history.rows_between(journal.path, self._start, journal.position()):
            if history.resume_target(row) is not None:
                break
            journal.write(row)
        self._run.resume.announce_rewind(step)
