"""The members of an open batch, together: rows go to them, and they follow the batch's checkpoints and its end."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rla.metrics.rows import STEP, TIMESTAMP, Row, encode
from rla.run.batch.member import Member
from rla.run.lifecycle import OpenRun
from rla.run.observers import Hook
from rla.run.resume import SavedRecord
from rla.store.manifest import Manifest
from rla.text.notices import first_of

if TYPE_CHECKING:
    from rla.metrics.series import Series


class Members:
    def __init__(self, run: OpenRun, members: list[Member]) -> None:
        self.all = members
        self._run = run
        run.resume.members = self
        run.folder.recorder.on_row = self._pass_on
        hooks = run.observers
        hooks.before_end.add(self._show_means, first=True)
        hooks.on_heartbeat.add(lambda: self._for_each(Member.beat))
        hooks.before_end.add(lambda status: self._for_each(Member.before_end, status), first=True)
        hooks.before_close.add(self._close)
        hooks.on_save.add(lambda step: self._for_each(lambda member: member.observers.on_save(step)))
        # Ahead of sync, so that what the user's observers write is sent too.
        hooks.on_end.add(lambda status: self._for_each(lambda member: member.observers.on_end(status)), first=True)

    # Rows

    def write(self, member: Member, values: Mapping[str, Any], step: Any) -> None:
        clock = member.clock
        if step is not None:
            clock.set_time(step)
        elif values:
            member.position.number_next_row()
        if values:
            self._run.folder.recorder.announce_row(clock.time)
        with member.files() as folder:
            row = folder.recorder.write(values)
        self._note(member, row)

    def write_series(self, member: Member, series: Series) -> None:
        clock = member.clock
        self._run.folder.recorder.announce_row(int(series.steps[0]))
        with member.files() as folder:
            row = folder.recorder.write_series(series)
        clock.set_time(int(series.steps[-1]))
        self._note(member, row)

    def take_step_of(self, members: Sequence[Member], is_given: bool) -> None:
        """They have just logged. The batch's own step names its checkpoints, and is that of `logger`."""
        position, step = self._run.position, max(member.clock.time for member in members)
        if is_given:
            position.clock.set_time(step)
        elif not position.clock.is_driven:
            position.clock.time = max(position.clock.time, step)
            position.has_numbered_a_row = True

    def show_if_due(self) -> None:
        if self._run.latest.is_due:
            self._show_means()

    def _note(self, member: Member, row: Row | None) -> None:
        """The batch's own observers watch what the script does."""
        if row is None:
            return
        run, recorder = self._run, self._run.folder.recorder
        member.unshown |= row.cells
        recorder.rows_written += 1
        if run.probe:  # `rla check` compares the batch's record
            cells = {_label(key, member): value for key, value in row.cells.items()}
            with recorder.lock:
                run.folder.journal.write(encode(cells, recorder.mark))
        run.observers.on_row(row.cells)

    def _pass_on(self, cells: dict[str, Any]) -> None:
        """A row of `logger` is every run's."""
        values = {key: value for key, value in cells.items() if key not in (STEP, TIMESTAMP)}
        for member in self.all:
            with member.files() as folder:
                folder.recorder.write(values, cells[STEP])
        self._run.observers.on_row(cells)

    def _show_means(self, *_: object) -> None:
        by_key = defaultdict(list)
        for member in self.all:
            cells, member.unshown = member.unshown, {}
            for key, value in cells.items():
                by_key[key].append(value)
        if by_key:
            means = {key: _mean(values) for key, values in by_key.items()} | {STEP: max(by_key[STEP])}
            self._run.latest.add(Row(means, None, b"", is_simple=False))

    # Resuming

    def go_back(self) -> None:
        """To where the batch has gone back."""
        resume = self._run.resume
        for member in self.all if resume.is_replaying else ():
            member.restore_step(resume.state)
        if resume.is_finished:
            return
        if not resume.is_replaying:
            for member in self.all if self._run.opening.has_history else ():
                member.start_over()
            return
        short = [member.paths.record_date for member in self.all if member.go_back_to(resume.state)]
        if short:
            resume.problems.on_restore(
                f"rows before {resume.checkpoint.stem} are missing from {first_of(short, 3)}, "
                "so the history will have a gap."
            )

    def undo_replay(self) -> bool:
        undone = [member.undo_replay() for member in self.all]
        return any(undone)

    def capture(self) -> Callable[[], list[SavedRecord]]:
        captures = [member.capture() for member in self.all]
        return lambda: [sync() for sync in captures]

    # Ending

    def _close(self, last: Manifest) -> None:
        shared: Manifest = {"has_checkpoint": bool(self._run.lease.manifest.get("has_checkpoint"))}
        self._for_each(Member.close, last | shared)

    def _for_each(self, action: Callable[..., object], *arguments: object) -> None:
        """One that fails does not keep the others from it."""
        guarded: Hook[[Member]] = Hook(self._run.folder.text.warn_once)
        guarded.add(lambda member: action(member, *arguments))
        for member in self.all:
            guarded(member)


def _label(key: str, member: Member) -> str:
    return key if key in (STEP, TIMESTAMP) else f"{key} of runs[{member.index}]"


def _mean(values: list[Any]) -> Any:
    """Or else the first run's value."""
    if all(isinstance(value, int | float) for value in values) and len(set(values)) > 1:
        return sum(value / len(values) for value in values)
    return values[0]
