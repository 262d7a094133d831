"""Indicators: values that are stored many times, and written as their mean."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from rla.checkpoints.retention import count_or_none
from rla.errors import ConfigError
from rla.metrics.board_writer import BoardWriter
from rla.metrics.rows import RESERVED_KEYS, Row
from rla.metrics.values import as_array
from rla.monitor import loops
from rla.run import current
from rla.text.redaction import redact
from rla.text.tables import format_value


class _Indicator(NamedTuple):
    queue_limit: int | None = None
    is_histogram: bool = False
    is_print: bool = True


_indicators: dict[str, _Indicator] = {}


def add_indicator(name: str, queue_limit: int | None = None, is_histogram: bool = True, is_print: bool = True) -> None:
    """With `queue_limit`, the mean is over that many latest values, and they outlast a `write()`."""
    _indicators[str(name)] = _Indicator(count_or_none("queue_limit", queue_limit) or None, is_histogram, is_print)


def store(*args: Any, **values: Any) -> None:
    """`store(loss=x)`, `store("loss", x)` or `store({"loss": x})`. Each element of an array is one value."""
    if len(args) == 2:
        values = {args[0]: args[1]} | values
    elif len(args) == 1 and isinstance(args[0], Mapping):
        values = {**args[0], **values}
    elif args:
        raise ConfigError("store takes keywords, a dict, or a name and a value, such as store('loss', 0.5).")
    recorder = current.recorder
    for key, value in values.items():
        name = str(key)
        try:
            numbers = [float(value)] if isinstance(value, int | float) else _numbers_in(value)
        except Exception:
            recorder.text.warn_once(("store", name), f"store needs numbers for {name!r}, not {value!r:.80}.")
            continue
        with recorder.lock:
            _values(name, _indicators.setdefault(name, _Indicator())).extend(numbers)


def write() -> dict[str, Any]:
    """Writes the means as one row and returns it. A loop shows them on its status line."""
    recorder, means = current.recorder, {}
    for name, indicator in list(_indicators.items()):
        with recorder.lock:
            numbers = list(window := _values(name, indicator))
            if indicator.queue_limit is None:
                window.clear()
        if numbers:
            means[name] = sum(numbers) / len(numbers)
            if indicator.is_histogram and any(number - number == 0 for number in numbers):
                BoardWriter(recorder).add_histogram(f"{name}/histogram", numbers)
    if (row := recorder.write(means)) is None:
        return {}
    printed = {name: mean for name, mean in means.items() if _indicators[name].is_print}
    if loop := loops.enclosing():
        loop.values |= {redact(name): format_value(mean) for name, mean in printed.items()}
        loop.refresh()
    else:
        cells = {key: value for key, value in row.cells.items() if key in printed or key in RESERVED_KEYS}
        recorder.text.table(Row(cells, None, b"", is_simple=False))
    return row.cells


def _values(name: str, indicator: _Indicator) -> deque[float]:
    """The recorder holds them, so they belong to one run and come back with its checkpoints."""
    return current.recorder.window(f"$rla indicator {name}", indicator.queue_limit)


def _numbers_in(value: Any) -> list[float]:
    array = as_array(value if hasattr(value, "__array__") or hasattr(value, "__len__") else [value])
    if array.dtype.kind not in "biuf":
        raise TypeError
    return list(map(float, array.ravel().tolist()))
