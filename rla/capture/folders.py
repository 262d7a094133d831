"""Keeps apart what writers in several folders log under one tag. To TensorBoard each folder is a run."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from pathlib import Path

from rla.metrics.history import end_of_whole_lines, lines
from rla.metrics.values import clean_key
from rla.store.atomic import make_folder

_WORD = re.compile(r"[^\W_]+")


@dataclass(eq=False)
class _Curve:
    #: What goes before the tag in its key.
    prefix: str
    #: The folder that writes it, relative to the file of claims, and the attempt in which it last did.
    place: str
    attempt: int


class _Curves:
    """Those of one tag. They are indexed, since a script may have a folder for each of thousands of seeds."""

    def __init__(self, base: Path) -> None:
        self._base = base
        self._first: _Curve | None = None
        self._by_place: dict[str, _Curve] = {}
        self._by_likeness: dict[Hashable, set[_Curve]] = defaultdict(set)

    def grant(self, place: str, attempt: int) -> _Curve:
        if place not in self._by_place:
            curve = self._take_over(place, attempt) or _Curve(self._prefix(place), place, attempt)
            self._first = self._first or curve
            self._by_place[place] = curve
            for likeness in _likenesses(place):
                self._by_likeness[likeness].add(curve)
        curve = self._by_place[place]
        curve.place, curve.attempt = place, attempt
        return curve

    def _take_over(self, place: str, attempt: int) -> _Curve | None:
        """The curve of an earlier attempt's folder that this one replaces."""
        groups = (self._by_likeness[likeness] for likeness in _likenesses(place))
        curve = next((only for group in groups if len(group) == 1 for only in group), None)
        if curve is None or curve.attempt >= attempt:
            return None
        del self._by_place[curve.place]
        for likeness in _likenesses(curve.place):
            self._by_likeness[likeness].remove(curve)
        return curve

    def _prefix(self, place: str) -> str:
        if self._first is None:
            return ""
        folder = os.path.normpath(self._base / place)
        name = Path(os.path.relpath(folder, (self._base / self._first.place).parent)).as_posix()
        return f"{os.path.basename(folder) if name == '.' else name}/"


class Folders:
    """The first folder keeps the tag, and another gets `<folder>/<tag>`.

    A file of claims decides which was first, so that the run's workers and later attempts agree.
    """

    def __init__(self, file: Path, attempt: int) -> None:
        self._file, self._attempt = file, attempt
        self._offset = 0
        self._curves: dict[tuple[str, str], _Curves] = defaultdict(lambda: _Curves(file.parent))
        self._keys: dict[tuple[str, str, str], str] = {}

    def key_for(self, library: str, folder: str, tag: str) -> str:
        key = self._keys.get((library, folder, tag))
        if key is None:
            claim = (library, clean_key(tag), clean_key(os.path.relpath(folder, self._file.parent)), self._attempt)
            self._publish(claim)
            key = self._keys[library, folder, tag] = self._grant(*claim).prefix + tag
        return key

    def tags(self) -> set[str]:
        return {tag for _, _, tag in self._keys}

    def begins_again(self, folder: str, tags: Collection[str]) -> bool:
        """Whether a folder that is new repeats a tag, as that of the next seed does."""
        return all(folder != known for _, known, _ in self._keys) and not self.tags().isdisjoint(tags)

    def _publish(self, claim: tuple[str, str, str, int]) -> None:
        """Grants all claims up to this one, in the order of the file."""
        # Without the file, each process decides for itself.
        with contextlib.suppress(OSError):
            make_folder(self._file.parent)
            with self._file.open("ab", buffering=0) as file:
                file.write(json.dumps(claim).encode() + b"\n")
            end = end_of_whole_lines(self._file, self._offset)
            for line in lines(self._file, self._offset, end):
                with contextlib.suppress(ValueError, TypeError):
                    self._grant(*json.loads(line))
            self._offset = end

    def _grant(self, library: str, tag: str, place: str, attempt: int = 0) -> _Curve:
        """The claims of an older release have no attempt."""
        return self._curves[library, tag].grant(place, attempt)


def _likenesses(place: str) -> list[Hashable]:
    """What it shares with folders that are ever more like it. Scripts put the time or a count in their names."""
    folders = tuple(map(_unless_numbered, Path(place).parts))
    words = tuple(map(_unless_numbered, _WORD.findall(place)))
    return [(folders,), (folders, words), (folders, words, os.path.basename(place))]


def _unless_numbered(name: str) -> str | None:
    return None if any(map(str.isdigit, name)) else name
