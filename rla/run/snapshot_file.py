"""One tracker's file in each checkpoint, with the chunks of its large arrays."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple

from rla.checkpoints import formats
from rla.checkpoints.chunk_writer import ChunkedSave, ChunkWriter
from rla.checkpoints.listing import rank_stem
from rla.checkpoints.store import Writer
from rla.run.lifecycle import OpenRun
from rla.state.problems import Problem
from rla.state.tracker import Tracker


class Copy(NamedTuple):
    write: Writer
    problems: list[Problem]


class SnapshotFile:
    def __init__(self, run: OpenRun, tracker: Tracker, rank: int | None) -> None:
        """`rank` is None for the file of what all ranks share."""
        self._run, self._tracker, self._rank = run, tracker, rank
        self._chunks = ChunkWriter(run.paths.checkpoint, run.folder.text.warn_once)
        resumed = run.resume.newest
        if resumed and resumed.packs and (rank is not None or not run.rank):
            self._chunks.go_on_from(resumed, self._stem(resumed.stem))

    def copy(self, has_variables: bool) -> Copy:
        """The state as it is just now. The previous copy must have been written."""
        request = self._run.request
        takes_all = has_variables if request.incremental is None else request.incremental
        save = self._chunks.begin(takes_all, prunes=bool(self._run.checkpointer.retention.keep))
        snapshot = self._tracker.capture(chunks=None if request.incremental is False else save)
        write_pickle = formats.pickle_writer(snapshot, request.config.framework)
        return Copy(functools.partial(self._write, write_pickle, save), snapshot.problems)

    def _write(self, write_pickle: Writer, save: ChunkedSave, prefix: Path) -> str:
        prefix = prefix.with_name(self._stem(prefix.name))
        self._chunks.write(save, prefix)
        return write_pickle(prefix)

    def _stem(self, stem: str) -> str:
        return stem if self._rank is None else rank_stem(stem, self._rank)
