"""`logger.section`: a named piece of work, with its progress, outcome and time."""

from __future__ import annotations

import math
from typing import Any

from rla.errors import ConfigError, UsageError
from rla.monitor import loops, screen
from rla.monitor.loops import Loop, Work
from rla.text.tables import format_seconds, shown
from rla.timing.settings import settings
from rla.timing.tree import Span, Tree

_tree = Tree("sections")
#: Partial sections outside any loop, until their unit of work is done.
_unfinished: dict[str, Work] = {}


class Section(screen.Activity):
    """Comes from `logger.section`."""

    def __init__(self, name: str, total_steps: float, is_partial: bool) -> None:
        super().__init__()
        self.is_successful = True
        self._name, self._total_steps, self._is_partial = name, total_steps, is_partial
        self._work = Work()
        self._loop: Loop | None = None
        self._span: Span | None = None
        self._depth = 0

    def __enter__(self) -> Section:
        self._loop, self._depth = loops.enclosing(), len(screen.open_activities())
        if self._loop or self._is_partial:
            self._work = (self._loop.work if self._loop else _unfinished).setdefault(self._name, self._work)
        self.is_successful = True
        self.open()
        self.refresh()
        self._span = _tree.span(self._name) if settings.is_on else None
        if self._span:
            self._span.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: object) -> None:
        work, self.is_open = self._work, False
        if self._span:
            self._span.__exit__()
            work.seconds += self._span.seconds
        if not (kind is None or kind is GeneratorExit or (isinstance(error, SystemExit) and not error.code)):
            self.is_successful = False
        work.failures += not self.is_successful
        seconds = work.seconds
        is_over = not self.is_successful or not self._is_partial or work.steps >= self._total_steps
        if is_over:
            if self.is_successful:
                work.seconds_per_unit.add(seconds)
            work.seconds, work.steps, work.fraction = 0.0, 0.0, None
        if self._loop:
            self._loop.refresh()
            return
        self.close()
        if is_over:
            _unfinished.pop(self._name, None)
            outcome, preposition = ("done", "in") if self.is_successful else ("failed", "after")
            screen.keep(
                f"{self._title()} {outcome}" + (f" {preposition} {format_seconds(seconds)}" if self._span else "")
            )

    def progress(self, steps: Any) -> None:
        """How many of `total_steps` are done. In a partial section, over all its entries."""
        self._work.steps = done = _number("progress", steps)
        self._work.fraction = min(done / self._total_steps, 1.0) if self._total_steps else 1.0
        self.refresh()

    def set_successful(self, is_successful: bool = True) -> None:
        self.is_successful = bool(is_successful)

    def refresh(self, at_once: bool = False) -> None:
        if self._loop:
            self._loop.refresh(at_once)
        else:
            super().refresh(at_once)

    def describe(self) -> str:
        return self._title() + ("" if self._work.fraction is None else f" {self._work.fraction:.0%}")

    def _title(self) -> str:
        return f"{'  ' * self._depth}{shown(self._name)} ..."


def section(name: str, total_steps: float = 1.0, is_partial: bool = False) -> Section:
    """A `with` block that shows its progress, then done or failed with the time taken.

    A partial section spreads one unit of work over several entries, until its progress reaches `total_steps`.
    """
    return Section(str(name), _number("total_steps", total_steps), bool(is_partial))


def progress(steps: Any) -> None:
    """Of the innermost section: how many of its `total_steps` are done."""
    _innermost("progress").progress(steps)


def set_successful(is_successful: bool = True) -> None:
    _innermost("set_successful").set_successful(is_successful)


def _innermost(call: str) -> Section:
    for activity in screen.open_activities():
        if isinstance(activity, Section):
            return activity
    raise UsageError(f"{call} needs a section. Call it inside `with logger.section(name):`, in the same thread.")


def _number(name: str, value: Any) -> float:
    try:
        if 0 <= (number := float(value)) < math.inf:
            return number
    except (TypeError, ValueError):
        pass
    raise ConfigError(f"{name} must be a number of steps, 0 or more, not {value!r:.80}.")
