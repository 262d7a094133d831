"""Keeps apart what writers in several folders log under one tag. To TensorBoard each folder is a run."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from rla.metrics.history import end_of_whole_lines, lines
from rla.metrics.values import clean_key
from rla.store.atomic import make_folder

_WORD = re.compile(r"[^\W_]+")


@dataclass
class _Curve:
    #: What goes before the tag in its key.
    prefix: str
    #: The folder that writes it, relative to the file of claims, and the attempt in which it last did.
    place: str
    attempt: int


class Folders:
    """The first folder keeps the tag, and another gets `<folder>/<tag>`.

    A file of claims decides which was first, so that the run's workers and later attempts agree.
    """

    def __init__(self, file: Path, attempt: int) -> None:
        self._file, self._attempt = file, attempt
        self._offset = 0
        self._curves: dict[tuple[str, str], list[_Curve]] = {}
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
        curves = self._curves.setdefault((library, tag), [])
        curve = next((curve for curve in curves if curve.place == place), None) or _left_for(place, attempt, curves)
        if curve is None:
            curve = _Curve(f"{self._name(place, curves[0].place)}/" if curves else "", place, attempt)
            curves.append(curve)
        curve.place, curve.attempt = place, attempt
        return curve

    def _name(self, place: str, first: str) -> str:
        folder = os.path.normpath(self._file.parent / place)
        name = Path(os.path.relpath(folder, (self._file.parent / first).parent)).as_posix()
        return os.path.basename(folder) if name == "." else name


def _left_for(place: str, attempt: int, curves: list[_Curve]) -> _Curve | None:
    """The curve of an earlier attempt's folder that this one replaces. Scripts put the time or a count in its name."""
    for likeness in (_unnumbered_folders, _unnumbered_words, os.path.basename):
        curves = [curve for curve in curves if likeness(curve.place) == likeness(place)]
        if len(curves) == 1:
            return curves[0] if curves[0].attempt < attempt else None
    return None


def _unnumbered_folders(place: str) -> list[str | None]:
    return [_unless_numbered(name) for name in Path(place).parts]


def _unnumbered_words(place: str) -> list[str | None]:
    return [_unless_numbered(word) for word in _WORD.findall(place)]


def _unless_numbered(name: str) -> str | None:
    return None if any(map(str.isdigit, name)) else name
