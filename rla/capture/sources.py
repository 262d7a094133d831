"""Keeps apart what several writers log under one tag, and together what a script sends to several libraries."""

from __future__ import annotations

import contextlib
import json
import os
import struct
from collections import OrderedDict
from collections.abc import Collection
from pathlib import Path
from typing import Any

from rla.metrics.history import end_of_whole_lines, lines
from rla.metrics.values import clean_key
from rla.store.atomic import make_folder

#: A value counts as a repeat if its twin is among about this many that came before it.
MAX_REMEMBERED = 50_000

_LARGEST_FLOAT32 = 3.4028234e38

_Point = tuple[str, int | None, bytes]


class Repeats:
    """Finds a value that another library was given too. One library's own repeats all count."""

    def __init__(self) -> None:
        #: By key: the first library that logged it, and its latest step, unless wandb only counted that.
        self._curves: dict[str, tuple[str, int | None]] = {}
        #: By key, step and value, how often each library was given it. With None for the step, at any step.
        self._counts: OrderedDict[_Point, dict[str, int]] = OrderedDict()

    def key_for(self, library: str, key: str, step: int, number: float, is_counted: bool = False) -> str | None:
        """None for a repeat. wandb's steps often count something else than a writer's, and must not share its curve."""
        first, latest_step = self._curves.get(key, (library, None))
        # Events hold 32 bits.
        value = struct.pack("f", min(max(number, -_LARGEST_FLOAT32), _LARGEST_FLOAT32))
        at_step, at_any_step = (key, step, value), (key, None, value)
        if library == first:
            self._curves[key] = (library, None if is_counted else step)
        elif "wandb" in (library, first):
            # Both are asked, so that each counts this call.
            if any([self._repeats(library, at_step), self._repeats(library, at_any_step)]):
                return None
            if is_counted or step != latest_step:
                return f"{library}/{key}"
        self._count(library, at_any_step)
        if self._repeats(library, at_step):
            return None
        self._count(library, at_step)
        return key

    def _repeats(self, library: str, point: _Point) -> bool:
        """Whether another library has had it more often. If so, this call is counted."""
        counts = self._counts.get(point)
        if not counts or counts.get(library, 0) >= max(counts.values()):
            return False
        self._count(library, point)
        return True

    def _count(self, library: str, point: _Point) -> None:
        counts = self._counts.setdefault(point, {})
        counts[library] = counts.get(library, 0) + 1
        if len(self._counts) > 2 * MAX_REMEMBERED:
            self._counts.popitem(last=False)


class Folders:
    """To TensorBoard each folder is a run, so one tag in two folders is two curves.

    The first folder keeps the tag, and another gets `<folder>/<tag>`. A file decides which was first, so that the
    run's workers agree.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._offset = 0
        self._first: dict[tuple[str, str], str] = {}
        self._keys: dict[tuple[str, str, str], str] = {}

    def key_for(self, library: str, folder: str, tag: str) -> str:
        key = self._keys.get((library, folder, tag))
        if key is None:
            place = clean_key(os.path.relpath(folder, self._file.parent))
            first = self._claim(library, place, clean_key(tag))
            prefix = Path(os.path.relpath(self._file.parent / place, (self._file.parent / first).parent)).as_posix()
            if prefix == ".":
                prefix = os.path.basename(folder)
            key = self._keys[library, folder, tag] = tag if place == first else f"{prefix}/{tag}"
        return key

    def tags(self) -> set[str]:
        return {tag for _, _, tag in self._keys}

    def begins_again(self, folder: str, tags: Collection[str]) -> bool:
        """Whether a folder that is new repeats a tag, as that of the next seed does."""
        return all(folder != known for _, known, _ in self._keys) and not self.tags().isdisjoint(tags)

    def _claim(self, library: str, place: str, tag: str) -> str:
        # Without the file, each process decides for itself.
        with contextlib.suppress(OSError):
            make_folder(self._file.parent)
            with self._file.open("ab", buffering=0) as file:
                file.write(json.dumps([library, tag, place]).encode() + b"\n")
            end = end_of_whole_lines(self._file, self._offset)
            for line in lines(self._file, self._offset, end):
                with contextlib.suppress(ValueError, TypeError):
                    claim: Any = json.loads(line)
                    self._first.setdefault((claim[0], claim[1]), claim[2])
            self._offset = end
        return self._first.setdefault((library, tag), place)
