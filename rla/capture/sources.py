"""Keeps apart what several writers log under one tag, and together what a script sends to several libraries."""

from __future__ import annotations

import contextlib
import json
import os
import struct
from collections import OrderedDict
from pathlib import Path
from typing import Any

from rla.metrics.history import end_of_whole_lines, lines
from rla.metrics.values import clean_key
from rla.store.atomic import make_folder

#: A value counts as a repeat if its twin is among about this many that came before it.
MAX_REMEMBERED = 50_000

_LARGEST_FLOAT32 = 3.4028234e38


class Repeats:
    """Finds a value that another library was given too. One library's own repeats all count."""

    def __init__(self) -> None:
        #: By key, the first library that logged it, and whether that counted the step itself.
        self._first: dict[str, tuple[str, bool]] = {}
        self._counts: OrderedDict[tuple[str, int | None, bytes], dict[str, int]] = OrderedDict()

    def key_for(self, library: str, key: str, step: int, number: float, is_counted: bool = False) -> str | None:
        """None for a repeat. Steps that wandb counts are not those of a writer, so the two never share a curve."""
        first_library, first_is_counted = self._first.setdefault(key, (library, is_counted))
        # Events hold 32 bits.
        value = struct.pack("f", min(max(number, -_LARGEST_FLOAT32), _LARGEST_FLOAT32))
        if library != first_library and is_counted != first_is_counted:
            return None if self._is_repeat(library, (key, None, value)) else f"{library}/{key}"
        self._is_repeat(library, (key, None, value))
        return None if self._is_repeat(library, (key, step, value)) else key

    def _is_repeat(self, library: str, identity: tuple[str, int | None, bytes]) -> bool:
        counts = self._counts.get(identity)
        if counts is None:
            self._counts[identity] = {library: 1}
            if len(self._counts) > 2 * MAX_REMEMBERED:
                self._counts.popitem(last=False)
            return False
        stored = max(counts.values())
        counts[library] = counts.get(library, 0) + 1
        return counts[library] <= stored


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

    def is_other_than(self, folder: str) -> bool:
        """Whether there have been writers, and none in that folder."""
        return bool(self._keys) and all(folder != known for _, known, _ in self._keys)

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
