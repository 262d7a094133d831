"""Keeps each TensorBoard tag to one kind of data.

TensorBoard takes a tag's kind from its first value. Its loaders then drop, or fail on, values of another.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rla.metrics import events
from rla.metrics.values import Histogram, Value, as_number, histogram_of

# The names of TensorBoard's plugins.
SCALARS, HISTOGRAMS, TEXT = "scalars", "histograms", "text"
_KIND_OF_FIELD = {"simple_value": SCALARS, "histo": HISTOGRAMS, "image": "images", "audio": "audio"}


class TagKinds:
    """A value that does not suit its tag goes to `<tag>/<kind>`."""

    def __init__(self) -> None:
        self._kinds: dict[str, str] = {}

    def claim_for_scalars(self, tags: Iterable[str]) -> bool:
        return all(self._kinds.setdefault(tag, SCALARS) == SCALARS for tag in tags)

    def add_cell(self, event: Any, key: str, value: Value) -> None:
        """So that a series has no holes: among scalars a histogram also counts as its mean, and the other way round."""
        kind, number = self._kinds.get(key), as_number(value)
        if isinstance(value, Histogram):
            if kind == SCALARS:
                events.add_value(event, key, number)
        elif number is not None and kind == HISTOGRAMS:
            import numpy

            value = histogram_of(numpy.array([number], float)) or number
        elif number is not None and kind != TEXT:
            value = number
        events.add_value(event, key, value)

    def sort_out(self, event: Any) -> None:
        for value in event.summary.value:
            # TensorFlow names the plugin only in a tag's first value.
            if kind := _KIND_OF_FIELD.get(value.WhichOneof("value")) or value.metadata.plugin_data.plugin_name:
                while self._kinds.setdefault(value.tag, kind) != kind:
                    value.tag += f"/{kind}"
