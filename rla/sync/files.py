"""Copies one file: its new tail in place, or a whole new version under a hidden name first."""

from __future__ import annotations

import contextlib
import itertools
import posixpath
from collections.abc import Iterable, Iterator

import xxhash

from rla.store.atomic import unique_token
from rla.sync.comparison import SAMPLE_BYTES, Change, Comparison, starts_alike
from rla.sync.link import Ends, SyncProgress
from rla.sync.selection import Selection
from rla.sync.state import SyncState
from rla.sync.transports.base import PART_SUFFIX, CannotAppendError, Entry
from rla.sync.tree import Tree

_TRIES = 3


class _DoesNotContinue(Exception):
    pass


class FileMirror:
    def __init__(self, selection: Selection, state: SyncState, comparison: Comparison, progress: SyncProgress) -> None:
        self._selection, self._state, self._comparison, self._progress = selection, state, comparison, progress

    def part_of(self, change: Change) -> str:
        """A later pass finds it again as long as the source is the same version."""
        folder, name = posixpath.split(change.path)
        version = "" if self._selection.is_log(change.path) else repr(change.source)
        return f"{folder}/.{xxhash.xxh3_64_hexdigest(ascii(name + version).encode())}{PART_SUFFIX}"

    def apply(self, ends: Ends, change: Change, target_tree: Tree) -> None:
        path, part = change.path, self.part_of(change)
        if change.offset is not None:
            with contextlib.suppress(_DoesNotContinue, CannotAppendError):
                self._note_written(ends, change, *self._copy(ends, path, path, change.offset))
                return
        begun = target_tree.get(part)
        for _ in range(_TRIES):
            size, digest = self.copy_resuming(ends, path, change.source, part, begun)
            # Rewritten in place meanwhile, the copy would be a mixture of two versions.
            now = change.source if self._selection.is_log(path) else ends.source.stat(path)
            if now == change.source:
                break
            change, begun = change._replace(source=now), None
        else:
            ends.target.remove(part)
            self._progress.missed(f"{path} kept changing while it was read, so it was not copied.")
            return
        if change.is_conflict:
            kept = f"{path}.conflict-{unique_token()}"
            ends.target.rename(path, kept)
            self._progress.warn(
                f"{path} differs on the two sides, and either may be the newer. The target's is kept as {kept}"
            )
        ends.target.replace(part, path)
        self._note_written(ends, change, size, digest)

    def _note_written(self, ends: Ends, change: Change, size: int, digest: str) -> None:
        path, old, written = change.path, change.target, ends.target.stat(change.path)
        if old and old.size == written.size and isinstance(old.stamp, int) and int(written.stamp) <= old.stamp:
            # Replaced within the same second, the file would look unchanged to whoever pulls.
            ends.target.set_stamp(path, old.stamp + 1)
            written = ends.target.stat(path)
        local, remote = (change.source, written) if ends.is_push else (written, change.source)
        self._state.note(path, size, digest, local, remote, ends.is_push)

    def copy_resuming(self, ends: Ends, path: str, source: Entry, part: str, begun: Entry | None) -> tuple[int, str]:
        """Into a file that no reader looks at. Returns the size and digest of what is then there."""
        if begun and 0 < begun.size <= source.size and starts_alike(ends, path, part, begun.size, at_end=False):
            with contextlib.suppress(_DoesNotContinue, CannotAppendError):
                result = self._copy(ends, path, part, begun.size)
                self._progress.advanced(begun.size)
                return result
        return self._copy(ends, path, part, 0)

    def _copy(self, ends: Ends, path: str, destination: str, offset: int) -> tuple[int, str]:
        # The source may have been replaced since it was compared, so the seam is checked in the same read.
        seam_start = max(offset - SAMPLE_BYTES, 0)
        seam = ends.target.read_bytes(destination, seam_start, offset - seam_start) if offset else b""
        digest = self._comparison.prefix(ends, path if ends.is_push else destination, offset).copy()
        size = offset

        def counted(chunks: Iterable[bytes]) -> Iterator[bytes]:
            nonlocal size
            for chunk in chunks:
                digest.update(chunk)
                size += len(chunk)
                yield chunk
                self._progress.advanced(len(chunk))

        with contextlib.closing(ends.source.read(path, seam_start)) as chunks:
            head = next(chunks, b"")  # opens the source before the target is touched
            while len(head) < len(seam) and (more := next(chunks, b"")):
                head += more
            if len(seam) != offset - seam_start or not head.startswith(seam):
                raise _DoesNotContinue
            ends.target.write(destination, offset, counted(itertools.chain([head[len(seam) :]], chunks)))
        return size, digest.hexdigest()
