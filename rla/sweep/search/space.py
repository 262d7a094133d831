"""The settings that a search may choose, as axes on which each setting has a position."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence

from rla.sweep.distributions import Choice, Range, uniform
from rla.sweep.values import Cell

#: A position on each axis.
Point = list[float]


def key_of(setting: Cell) -> str:
    return json.dumps(setting, sort_keys=True)


class Numbers:
    """The position is the number itself."""

    is_ordered = True

    def __init__(self, name: str, numbers: Range) -> None:
        self._name, self.range = name, numbers
        self.size = 1 if numbers.low == numbers.high else math.inf
        if numbers.kind == "int":
            self.size = numbers.high - numbers.low + 1

    def cell_at(self, position: float) -> Cell:
        return {self._name: self.range.spell(position)}

    def draw(self, share: float) -> Cell:
        return {self._name: self.range.quantile(share)}

    def position(self, setting: Cell) -> float | None:
        try:
            number = (int if self.range.kind == "int" else float)(str(setting[self._name]))
        except (KeyError, ValueError):
            return None
        nearest = min(max(number, self.range.low), self.range.high)
        # A value at a bound may have been rounded past it.
        return nearest if self.range.spell(nearest) == self.range.spell(number) else None

    def share(self, position: float) -> float:
        """From 0 at the lower bound to 1 at the upper."""
        scale = math.log if self.range.kind == "loguniform" else float
        low, high = scale(self.range.low), scale(self.range.high)
        return (scale(position) - low) / (high - low or 1)


class Options:
    """The position is an index. Options that are numbers are put in order, so that neighbours count as alike."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self._cells = list({key_of(cell): cell for cell in cells}.values())
        self._names = {name for cell in cells for name in cell}
        self.size = len(self._cells)
        self.is_ordered = len(self._names) == 1 and self.size > 2 and not any(map(math.isnan, map(_number, cells)))
        if self.is_ordered:
            self._cells.sort(key=_number)
        self._indices = {key_of(cell): index for index, cell in enumerate(self._cells)}

    def cell_at(self, position: float) -> Cell:
        return self._cells[int(position)]

    def draw(self, share: float) -> Cell:
        return self.cell_at(share * self.size)

    def position(self, setting: Cell) -> float | None:
        return self._indices.get(key_of({name: value for name, value in setting.items() if name in self._names}))

    def share(self, position: float) -> float:
        return position / max(self.size - 1, 1)


def _number(cell: Cell) -> float:
    try:
        (value,) = cell.values()
        return float(str(value))
    except ValueError:
        return math.nan


class Space:
    def __init__(self, dimensions: Mapping[str, Choice | Range], listed: Sequence[Cell] = ()) -> None:
        self.dimensions, self.listed = dict(dimensions), listed
        self.axes: list[Numbers | Options] = [Options(listed)] if listed else []
        for name, dimension in dimensions.items():
            if isinstance(dimension, Range):
                self.axes.append(Numbers(name, dimension))
            else:
                self.axes.append(Options([{name: value} for value in dimension.values]))
        for name in dict.fromkeys(name for cell in listed for name in cell):
            self.dimensions[name] = Choice(list({repr(cell.get(name)): cell.get(name) for cell in listed}.values()))
        self.size: float = math.prod(float(axis.size) for axis in self.axes)

    def setting_at(self, point: Point) -> Cell:
        return _joined([axis.cell_at(position) for axis, position in zip(self.axes, point, strict=True)])

    def locate(self, setting: Cell) -> Point | None:
        """None for a setting that was tried before the space was changed, and lies outside it."""
        point = [position for axis in self.axes if (position := axis.position(setting)) is not None]
        return point if len(point) == len(self.axes) else None

    def draw(self, seed: int, index: int) -> Cell:
        return _joined([axis.draw(uniform(seed, str(number), index)) for number, axis in enumerate(self.axes)])

    def every_setting(self) -> Iterator[Cell]:
        """Of a space whose `size` is finite."""
        cells = [[axis.draw((index + 0.5) / axis.size) for index in range(int(axis.size))] for axis in self.axes]
        return map(_joined, itertools.product(*cells))


def _joined(cells: Sequence[Cell]) -> Cell:
    return {name: value for cell in cells for name, value in cell.items()}
