"""Where the record and its views stood at a checkpoint, so that a resume can go there without parsing the past."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from rla.metrics import history
from rla.metrics.checksums import Checksum, checksum_of
from rla.metrics.rows import MEDIA, RESUME_AFTER
from rla.version import VERSION


class RecordIndex(NamedTuple):
    """What a resume needs to know of the record's first `size` bytes. It is extended by reading only what is new."""

    size: int
    lines: int
    checksum: Checksum
    #: The number of each marker's line, and of the line that it goes back to.
    markers: tuple[tuple[int, int], ...]
    #: The number of each line that names a media file, and that name.
    media: tuple[tuple[int, str], ...]

    @classmethod
    def empty(cls) -> RecordIndex:
        return cls(0, 0, Checksum(), (), ())

    def extended(self, record: Path, end: int) -> RecordIndex:
        if end == self.size:
            return self
        lines, markers, media = self.lines, [], []
        for chunk in history.read_chunks(record, self.size, end):
            for number, row in history.rows_with(chunk, (RESUME_AFTER, MEDIA), lines):
                target = history.resume_target(row)
                if target is not None:
                    markers.append((number, target))
                place = (row.meta or {}).get(MEDIA)
                if isinstance(place, str):
                    media.append((number, place))
            lines += history.count_lines(chunk)
        checksum = checksum_of(record, self.size, end, self.checksum)
        return RecordIndex(end, lines, checksum, (*self.markers, *markers), (*self.media, *media))

    def current_media(self) -> set[str]:
        """The names in lines that no resume has superseded."""
        spans = history.kept_spans(self.markers, self.lines)
        return {place for _, place in history.within_spans(self.media, spans)}


class Bookmark(NamedTuple):
    """It is stored in a checkpoint as a dict of plain values."""

    #: Another version of rla may write the views differently.
    version: str
    #: These five are the record's index.
    size: int
    lines: int
    checksum: int
    markers: tuple[tuple[int, int], ...]
    media: tuple[tuple[int, str], ...]
    #: By label, what `View.bookmark` returned. A view that was behind is missing.
    views: dict[str, Any]

    @classmethod
    def of(cls, index: RecordIndex, views: dict[str, Any]) -> Bookmark:
        return cls(VERSION, index.size, index.lines, index.checksum.intdigest(), index.markers, index.media, views)

    @classmethod
    def from_stored(cls, stored: dict[str, Any] | None) -> Bookmark | None:
        if stored is None or stored.keys() != set(cls._fields) or stored["version"] != VERSION:
            return None
        return cls(**stored)

    def verified_index(self, record: Path) -> RecordIndex | None:
        """None unless the record still starts with the very bytes that it had then."""
        checksum = checksum_of(record, 0, self.size)
        if checksum.intdigest() != self.checksum:
            return None
        return RecordIndex(self.size, self.lines, checksum, self.markers, self.media)
