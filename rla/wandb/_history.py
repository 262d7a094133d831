"""Turns `wandb.log` into rows. A row's step is wandb's own, or the metric that `define_metric` names for it."""

from __future__ import annotations

import fnmatch
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any

from rla.capture import recording as recordings
from rla.capture.recording import Recording
from rla.metrics.clock import STEP_LIMIT, as_step
from rla.metrics.values import MAX_DEPTH, Value, clean_key, to_cells
from rla.wandb._unknown import Unknown
from rla.wandb._values import Histogram, Image, Media, is_figure

Item = Value | list[Media]


class History:
    def __init__(self, recording: Recording, first_step: int) -> None:
        self._recording = recording
        self._recorder = recording.run.folder.recorder
        self._first_step = first_step
        #: By name or pattern, the step metric.
        self._definitions: dict[str, str] = {}
        self._step_metrics: dict[str, str | None] = {}
        #: Media that wait for their step metric. Unlike values, no checkpoint holds them.
        self._waiting_media: dict[str, list[Media]] = {}

    @property
    def _state(self) -> SimpleNamespace:
        """The recorder keeps it, so that a script which also uses `run.steps` counts on after a resume."""
        state: SimpleNamespace | None = self._recorder.kept.get("wandb")
        if state is None:
            state = self._recorder.kept["wandb"] = SimpleNamespace(
                step=self._first_step,
                last_row=max(self._first_step - 1, 0),
                axes={},  # the last value of each key, or for good None if one could not be a row's step
                given=set(),  # the keys of this step
                open_row=None,  # the step of the row that this step's values have joined
                waiting={},
            )
        return state

    @property
    def step(self) -> int:
        return int(self._state.step)

    def define(self, name: str, step_metric: str) -> None:
        self._definitions[clean_key(name)] = clean_key(step_metric)
        self._step_metrics.clear()

    def log(self, items: dict[str, Item], step: Any, commit: bool | None) -> None:
        with recordings.lock:
            state = self._state
            at = state.step if step is None else as_step(step, state.step)
            if at != state.step:
                self.end_step()
            reached, state.step = max(at, state.step), at
            self._store(items, is_counted=step is None)
            if at < reached:
                # wandb drops a row of an earlier step. Here it is kept, and the count goes on.
                self.end_step()
                state.step = reached
            elif commit or (commit is None and step is None):
                self.end_step(is_counted=step is None)
                state.step += 1
                # With a step metric, or with a writer's values, the next call may still belong to this row.
                if not (self._definitions or self._recording.takes_events):
                    self._recorder.complete_row()

    def end_step(self, is_counted: bool = False) -> None:
        with recordings.lock:
            state = self._state
            if state.waiting or self._waiting_media:
                waiting = self._take_waiting()
                self._write({key: (self._row_of(key), item) for key, item in waiting.items()}, (), is_counted)
            state.given, state.open_row = set(), None

    def add_to_last_row(self, items: dict[str, Item]) -> None:
        """For the summary."""
        with recordings.lock:
            self._write({key: (self._state.last_row, item) for key, item in items.items()}, items, is_counted=True)

    def _store(self, items: dict[str, Item], is_counted: bool) -> None:
        """Within a step, a later value replaces an earlier one, and a step metric may come after its values.

        So a value waits for the step's end if its row is not yet known, or is not the one that is open.
        """
        state = self._state
        repeated = state.given & items.keys()
        state.given |= items.keys()
        for key, item in items.items():
            self._note_axis(key, item)
        placed = {}
        for key, item in (self._take_waiting() | items).items():
            metric, row = self._step_metric_of(key), self._row_of(key)
            if (metric is None or metric in state.given) and state.open_row in (None, row):
                placed[key], state.open_row = (row, item), row
            elif isinstance(item, list):
                self._waiting_media[key] = item
            else:
                state.waiting[key] = item
        self._write(placed, repeated, is_counted)

    def _row_of(self, key: str) -> int:
        state = self._state
        step = state.axes.get(self._step_metric_of(key))
        return int(state.step if step is None else step)

    def _take_waiting(self) -> dict[str, Item]:
        waiting: dict[str, Item] = self._state.waiting | self._waiting_media
        self._state.waiting, self._waiting_media = {}, {}
        return waiting

    def _note_axis(self, key: str, item: Item) -> None:
        """A fraction, such as an epoch of 0.5, cannot be a row's step. Plots take it as `x` instead."""
        axes = self._state.axes
        if type(item) is int and abs(item) < STEP_LIMIT and axes.get(key, 0) is not None:
            axes[key] = item
        elif axes.get(key) is not None and isinstance(item, float) and item.is_integer():
            axes[key] = as_step(item, axes[key])
        else:
            axes[key] = None

    def _step_metric_of(self, key: str) -> str | None:
        if key not in self._step_metrics:
            self._step_metrics[key] = self._find_step_metric(key)
        return self._step_metrics[key]

    def _find_step_metric(self, key: str) -> str | None:
        definitions = self._definitions
        if key in definitions:
            return definitions[key]
        patterns = [name for name in definitions if fnmatch.fnmatchcase(key, name.replace("[", "[[]"))]
        if patterns:
            return definitions[max(patterns, key=len)]
        return key if key in definitions.values() else None

    def _write(self, placed: dict[str, tuple[int, Item]], replaces: Collection[str], is_counted: bool) -> None:
        rows: dict[int, dict[str, Value]] = {}
        for key, (step, item) in placed.items():
            if isinstance(item, list):
                for media in item:
                    media._save(self._recording.run.media, key, step)
            elif stored_key := self._key_for(key, step, item, is_counted):
                rows.setdefault(step, {})[stored_key] = item
        for step, cells in rows.items():
            self._recorder.join(cells, step, replaces=cells.keys() & replaces)
            self._state.last_row = step

    def _key_for(self, key: str, step: int, value: Value, is_counted: bool) -> str | None:
        if not (self._recording.takes_events and isinstance(value, int | float)):
            return key
        is_counted = is_counted and self._state.axes.get(self._step_metric_of(key)) is None
        return self._recording.repeats.key_for("wandb", key, step, value, is_counted)


def items_of(data: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> dict[str, Item]:
    """By key, as `run.log` would name them."""
    items: dict[str, Item] = {}
    for name, value in data.items():
        key = prefix + clean_key(name)
        if type(value) is float:
            items[key] = value
        elif isinstance(value, Mapping) and value and depth < MAX_DEPTH:
            items |= items_of(value, f"{key}/", depth + 1)
        elif isinstance(value, Histogram):
            items |= {key: value._value} if value._value else {}
        elif (media := _media_in(value)) is not None:
            items[key] = media
        else:
            items |= to_cells(key, value)
    return items


def _media_in(value: Any) -> list[Media] | None:
    """None for an ordinary value. What rla does not have has been warned of, and is left out."""
    given = value if isinstance(value, list | tuple) and value else [value]
    if not (isinstance(given[0], Media | Unknown) or is_figure(given[0])):
        return None
    return [Image(each) if is_figure(each) else each for each in given if isinstance(each, Media) or is_figure(each)]
