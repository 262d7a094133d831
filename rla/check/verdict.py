"""The check itself: two straight starts, a killed one and its resume, and what their comparison shows."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from rla.check import naming
from rla.check.clocks import Clocks
from rla.check.starts import CannotCheck, Start
from rla.check.state import Resumed, Straight
from rla.metrics.rows import STEP, TIMESTAMP, Row
from rla.run.probing.orders import FIRST, KILLED, OWN_LOOP, RESUMED, SECOND, Orders, as_turn
from rla.run.probing.window import ALL_WEIGHTS
from rla.store import params
from rla.text.notices import first_of

#: The exit statuses.
EXACT, NOT_EXACT, NOT_CHECKED, NOT_DETERMINISTIC = 0, 1, 2, 3

_HOW_TO_CHECKPOINT = "Take the steps from run.steps, or call run.checkpoint() in the loop."


class Point(NamedTuple):
    step: int
    value: Any
    #: The place of its row in the history.
    row: int


class Difference(NamedTuple):
    """The first of one metric. One of the points may be missing."""

    metric: str
    expected: Point | None
    found: Point | None

    @property
    def first(self) -> Point:
        return min((point for point in (self.expected, self.found) if point), key=lambda point: point.step)

    def describe(self, one: str, other: str) -> str:
        """`one` and `other` follow a value, and say which start it is from."""
        step = self.first.step
        expected, found = (
            f"{point.value!r:.60}" if point and point.step == step else "not logged"
            for point in (self.expected, self.found)
        )
        return f"step {step}, {self.metric}: {expected} {one}, {found} {other}"


def first_differences(expected: Iterable[Row], found: Iterable[Row]) -> list[Difference]:
    """One for each metric that has any, earliest first."""
    ours, theirs = series(expected), series(found)
    differences = []
    for metric in ours | theirs:
        for one, other in zip_longest(ours.get(metric, ()), theirs.get(metric, ())):
            # By repr, because NaN equals nothing.
            if not (one and other and one.step == other.step and repr(one.value) == repr(other.value)):
                differences.append(Difference(metric, one, other))
                break
    return sorted(differences, key=lambda difference: (difference.first.row, difference.first.step))


def series(rows: Iterable[Row]) -> dict[str, list[Point]]:
    found: dict[str, list[Point]] = {}
    for place, row in enumerate(rows):
        for metric, value in row.cells.items():
            if metric not in (STEP, TIMESTAMP):
                found.setdefault(metric, []).append(Point(row.cells[STEP], value, place))
    return found


class Verdict(NamedTuple):
    status: int
    headline: str
    details: list[str]


class Check:
    def __init__(
        self,
        command: Sequence[str],
        scratch: Path,
        steps: int | None,
        ignore: Sequence[str],
        timeout: float,
        announce: Callable[[str], None],
    ) -> None:
        self._command, self._scratch, self._timeout, self._announce = command, scratch, timeout, announce
        self._orders = Orders(FIRST, str(scratch / "runs"), "", steps)
        self._clocks = Clocks(ignore)
        #: The metrics that are not compared.
        self._left_out: set[str] = set()
        #: rla's own, from all starts so far.
        self.warnings: dict[str, None] = {}

    def run(self) -> Verdict:
        """Raises CannotCheck."""
        first = self._start(FIRST, "Running it straight")
        kill_at = as_turn(first.stopped["kill_at"])
        if kill_at is None:
            raise CannotCheck(f"The run ended without a checkpoint that a step follows. {_HOW_TO_CHECKPOINT}")
        self._orders = self._orders._replace(kill_at=kill_at, stop_at=first.last_turn)
        second = self._start(SECOND, "Running it straight again")
        straight = Straight(first, second, self._clocks)
        unsteady = self._drop_likely_clocks(self._compare(first, second))
        if unsteady or straight.unsteady_arrays():
            return _not_deterministic(straight, unsteady)
        killed = self._start(KILLED, "Running it to a checkpoint, and killing it")
        if killed.checkpoint_turn is None:
            raise CannotCheck(f"One start saved a checkpoint and another did not. {_HOW_TO_CHECKPOINT}")
        rows_before = killed.stopped["rows_at_checkpoint"]
        before_kill = [one for one in self._compare(second, killed) if one.first.row < rows_before]
        before_kill = self._drop_likely_clocks(before_kill)
        if before_kill:
            return _not_deterministic(straight, before_kill)
        return self._judge(first, straight, killed, self._start(RESUMED, "Resuming it"))

    def _start(self, role: str, announcement: str) -> Start:
        self._announce(announcement)
        orders = self._orders._replace(role=role, folder=str(self._scratch / role))
        if role != RESUMED:
            shutil.rmtree(orders.root, ignore_errors=True)
        start = Start(self._command, orders, self._timeout)
        self.warnings |= dict.fromkeys(start.warnings)
        if start.opened and not start.opened["asks_for_resume"] and role == FIRST:
            raise CannotCheck(
                "The script does not ask for a resume, so after a kill it would start over. "
                'Pass resume="auto" to rla.start or log_files_gen.'
            )
        if not start.stopped and role != RESUMED:
            raise CannotCheck(self._why_it_did_not_halt(start))
        return start

    def _why_it_did_not_halt(self, start: Start) -> str:
        if start.status:
            cause = f"The command failed with status {start.status}. Make it run by itself first."
        elif start.status is not None and not start.opened:
            cause = "The command started no run. Call rla.start in the script, with the same version of rla as here."
        elif start.status is not None:
            cause = "The command ended while its run had not finished. Let it train to its end, or pass --steps."
        elif not start.opened:
            cause = f"The command started no run in {self._timeout:g} s. Call rla.start in it, or raise --timeout."
        else:
            what = "further step or checkpoint" if start.has_made_turns else "checkpoint"
            cause = (
                f"The run came to no {what} in {self._timeout:g} s. {_HOW_TO_CHECKPOINT} If it does, raise --timeout."
            )
        return f"{cause}\nIts last output:{start.last_output}"

    def _compare(self, one: Start, other: Start) -> list[Difference]:
        self._left_out |= {metric for metric in series(one.rows + other.rows) if self._clocks.is_sure(metric)}
        found = first_differences(one.rows, other.rows)
        if one.last_turn != other.last_turn or not (one.stopped["has_all_rows"] and other.stopped["has_all_rows"]):
            # One of the histories may be cut short.
            found = [difference for difference in found if difference.expected and difference.found]
        return [difference for difference in found if difference.metric not in self._left_out]

    def _drop_likely_clocks(self, found: list[Difference]) -> list[Difference]:
        """Leaves them out from here on, and returns the others."""
        self._left_out |= {one.metric for one in found if self._clocks.is_likely(one.metric)}
        return [one for one in found if one.metric not in self._left_out]

    def _judge(self, first: Start, straight: Straight, killed: Start, resumed: Start) -> Verdict:
        if resumed.opened and resumed.opened["log"] != killed.opened["log"]:
            return _started_over(killed, resumed)
        state = Resumed(straight, killed, resumed)
        kill = f"Killed after the checkpoint of step {killed.stopped['checkpoint']}"
        if not resumed.stopped:
            how = f"hung for {self._timeout:g} s" if resumed.status is None else f"ended with status {resumed.status}"
            details = [f"{kill}. The resume's last output:{resumed.last_output}"]
            suspects = state.suspects()
            details += naming.blame(suspects) if suspects.lasting else []
            return Verdict(NOT_EXACT, f"The resume is not exact: the resumed script {how}.", details)
        new_rows = [row for row in resumed.rows if row.cells[TIMESTAMP] >= resumed.began]
        metrics, final = self._compare(straight.second, resumed), state.final_differences()
        if not final and not state.has_lost_something():
            # The straight starts may have agreed on a rounded time by chance.
            metrics = self._drop_likely_clocks(metrics)
        if metrics or final:
            details = [f"{kill}.", *_list_metrics(metrics, "without the kill", "after the resume")]
            details += [f"The final state differs in: {naming.paths(final)}."] if final else []
            repeated = _repeated_steps(straight.second, killed, new_rows)
            details += repeated or naming.blame(state.suspects(), resumed.stopped["uses_jax"])
            return Verdict(NOT_EXACT, "The resume is not exact.", details)
        end = "the run's end" if first.last_turn is None else f"step {first.stopped['step']}"
        return self._exact(f"{kill}, and resumed up to {end}.", first, straight, state, new_rows)

    def _exact(self, course: str, first: Start, straight: Straight, state: Resumed, new_rows: list[Row]) -> Verdict:
        """Says what was compared, and what these steps do not show."""
        metrics = {metric: points for metric, points in series(new_rows).items() if metric not in self._left_out}
        objects, lingering, idle = state.compared(), state.lingering(), state.idle(first)
        if not metrics and (lingering or not objects):
            cause = _why_no_metric_was_compared(first, self._left_out)
            raise CannotCheck(cause + (f"\nNot restored: {naming.names(lingering)}." if lingering else ""))
        lines = [course]
        if metrics:
            values = sum(map(len, metrics.values()))
            lines.append(f"Equal after the kill: {values:,} values of {first_of(list(metrics), 8)}.")
        else:
            lines.append("No metric was compared, only the final state: none was logged after the kill.")
        if objects:
            lines.append(f"Equal at the end: {first_of(objects, 8)}.")
        else:
            lines.append("The final state was not compared, only the metrics.")
        lines += self._omissions(straight, state)
        if lingering:
            lines.append(
                f"Caution: not restored, though without effect in these steps: {naming.names(lingering)}. "
                "Track what a later step depends on."
            )
        if idle:
            lines.append(
                f"Caution: {first_of(idle)} had not changed by the kill, so a resume after learning has begun was "
                "not tried. If it begins later, shorten the warm-up for the check, or pass --steps well beyond it."
            )
        elif first.last_turn is not None:
            lines.append("What happens only later, such as an evaluation or an episode's end, needs more --steps.")
        is_warm_up = idle == [ALL_WEIGHTS]
        return Verdict(EXACT, "The resume is exact in the warm-up." if is_warm_up else "The resume is exact.", lines)

    def _omissions(self, straight: Straight, state: Resumed) -> list[str]:
        lines = []
        if self._left_out:
            lines.append(f"Metrics left out, as timings or by --ignore: {first_of(sorted(self._left_out), 20)}.")
        unsteady = state.left_out()
        if unsteady:
            lines.append(f"State left out, since it differs without a kill too: {naming.leaves(unsteady)}.")
        if straight.end.is_cut:
            lines.append("The script holds so many objects that only the nearest million were compared.")
        return lines


def _not_deterministic(straight: Straight, metrics: list[Difference]) -> Verdict:
    details = _list_metrics(metrics, "in one start", "in another")
    arrays, generators = straight.unsteady_arrays(), straight.unseeded_generators()
    if arrays:
        details.append(f"The final state differs in: {naming.paths(arrays)}.")
    if generators:
        details.append(f"Drawn from without a seed: {naming.paths(generators)}.")
    details.append(
        "Seed every generator and environment, fix PYTHONHASHSEED, and on a GPU ask for deterministic algorithms. "
        "If what differs is a timing, pass --ignore with its name."
    )
    return Verdict(
        NOT_DETERMINISTIC, "The script is not deterministic: it differs from itself without a kill.", details
    )


def _started_over(killed: Start, resumed: Start) -> Verdict:
    changed = params.differences(killed.params, resumed.params)
    if killed.opened["task"] != resumed.opened["task"]:
        cause = "Its task has another name at each start. Give it a fixed one."
    elif changed:
        cause = f"These parameters differ from start to start: {first_of(changed)}. Leave them out of the run's."
    else:
        cause = 'resume="auto" needs the same task, parameters and parent at each start.'
    return Verdict(NOT_EXACT, "The resume is not exact: after the kill, the script started a new run.", [cause])


def _list_metrics(metrics: list[Difference], one: str, other: str) -> list[str]:
    lines = [f"First difference: {difference.describe(one, other)}." for difference in metrics[:1]]
    if metrics[1:]:
        lines.append(f"Other metrics that differ: {first_of([difference.metric for difference in metrics[1:]])}.")
    return lines


def _repeated_steps(straight: Start, killed: Start, new_rows: list[Row]) -> list[str]:
    """Then everything differs, and no object is to blame."""
    steps = [row.cells[STEP] for row in straight.rows]
    turn = killed.checkpoint_turn
    if not (turn and turn.loop == OWN_LOOP and new_rows and steps == sorted(steps)):
        return []
    again = new_rows[0].cells[STEP]
    if again > turn.done or sum(row.cells[STEP] <= turn.done for row in new_rows) < 2 - (again == turn.done):
        return []
    return [
        f"After the resume the script logs step {again} again. If its loop starts over, "
        "count from run.step, or take the steps from run.steps."
    ]


def _why_no_metric_was_compared(first: Start, left_out: set[str]) -> str:
    if not set(series(first.rows)) - left_out:
        cause = "The script logged only timings" if first.rows else "The script logged nothing"
    else:
        cause = "The script logged nothing after the kill"
    more = ", or pass more --steps" if first.last_turn else ""
    return f"{cause}, so no metric could be compared. Log a value that depends on the training, such as the loss{more}."
