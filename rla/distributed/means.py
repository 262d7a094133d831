"""`log_mean`: each rank appends its values to a file, and rank 0 logs a step's means once all are past that step.

No rank waits for another, so they need not log the same keys or at the same steps.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rla.distributed.exchange import Peer, RankState
from rla.metrics.append_file import AppendFile
from rla.metrics.recorder import Recorder
from rla.metrics.rows import STEP, TIMESTAMP, Row, decode, encode
from rla.metrics.values import to_cells
from rla.runtime import process
from rla.text import notices

_LOCK_SECONDS = 1.0


class Moment(NamedTuple):
    """When values were logged. The step alone gives no order: a range may count down, or repeat an earlier one."""

    range_turn: int
    step: int


class MeanStream:
    def __init__(self, folder: Path, rank: int) -> None:
        self.size = 0
        self._file = AppendFile(_stream_path(folder, rank), notices.WarnOnce(notices.warn))

    def add(self, values: Mapping[Any, Any], moment: Moment) -> None:
        """The caller holds the recorder's lock."""
        cells = {name: cell for key, value in values.items() for name, cell in to_cells(key, value).items()}
        # Under a prefix, so that no key of the user's is taken for the line's own.
        own = {STEP: moment.step, TIMESTAMP: 0, "range_turn": moment.range_turn}
        line = encode(own | {f".{key}": cell for key, cell in cells.items()}).line
        self._file.append(line)
        self.size += len(line)

    def close(self) -> None:
        self._file.close()


class Averager:
    def __init__(self, folder: Path, recorder: Recorder, show: Callable[[Row], None]) -> None:
        self._folder, self._recorder, self._show = folder, recorder, show
        self._read: defaultdict[int, int] = defaultdict(int)
        #: By rank: the offset at which each line ends, its moment and its values.
        self._queues: defaultdict[int, deque[tuple[int, Moment, dict[str, Any]]]] = defaultdict(deque)

    def write_complete_steps(self, own: RankState, peers: Mapping[int, Peer]) -> None:
        states = {0: own} | {rank: peer.state for rank, peer in peers.items()}
        gone = {rank for rank, peer in peers.items() if peer.is_gone}

        def is_past(rank: int, moment: Moment) -> bool:
            if (lines := self._queues[rank]) and lines[-1][1] != moment:
                return lines[-1][1] > moment or lines[0][1] == moment
            is_read = self._read[rank] >= states[rank].get("means", 0)
            now = Moment(states[rank].get("range_turn", 0), states[rank].get("clock", moment.step))
            return is_read and (rank in gone or now > moment)

        with process.locked_within(self._recorder.lock, _LOCK_SECONDS) as is_locked:
            if is_locked:
                for rank, state in states.items():
                    self._load(rank, state.get("means", 0))
                while (moment := self._first_moment(self._read)) and all(is_past(rank, moment) for rank in states):
                    self._write(moment, self._read)

    def write_through(self, ends: Mapping[int, int]) -> bool:
        """Everything up to an offset of each rank's file. False, with nothing written, if not all is visible yet."""
        with process.locked_within(self._recorder.lock, _LOCK_SECONDS) as is_locked:
            if not is_locked or not all([self._load(rank, end) for rank, end in ends.items()]):  # noqa: C419
                return False
            while moment := self._first_moment(ends):
                self._write(moment, ends)
            return True

    def _load(self, rank: int, end: int) -> bool:
        if self._read[rank] < end:
            with contextlib.suppress(FileNotFoundError), _stream_path(self._folder, rank).open("rb") as file:
                file.seek(self._read[rank])
                for line in file.read(end - self._read[rank]).split(b"\n")[:-1]:
                    self._read[rank] += len(line) + 1
                    if row := decode(line):
                        values = {key[1:]: cell for key, cell in row.cells.items() if key.startswith(".")}
                        moment = Moment(row.cells["range_turn"], row.cells[STEP])
                        self._queues[rank].append((self._read[rank], moment, values))
        return self._read[rank] >= end

    def _first_moment(self, ends: Mapping[int, int]) -> Moment | None:
        heads = ((lines[0], ends.get(rank, 0)) for rank, lines in self._queues.items() if lines)
        return min((moment for (offset, moment, _), end in heads if offset <= end), default=None)

    def _write(self, moment: Moment, ends: Mapping[int, int]) -> None:
        by_key: defaultdict[str, list[Any]] = defaultdict(list)
        # In the order of the ranks, so that the sum has the same bits every time.
        for rank, lines in sorted(self._queues.items()):
            while lines and lines[0][1] == moment and lines[0][0] <= ends.get(rank, 0):
                for key, value in lines.popleft()[2].items():
                    by_key[key].append(value)
        if row := self._recorder.write({key: _mean(values) for key, values in by_key.items()}, moment.step):
            self._show(row)


def _mean(values: list[Any]) -> Any:
    """Of the numbers. Where there is none, the first value."""
    numbers = [value for value in values if isinstance(value, int | float)]
    return sum(numbers) / len(numbers) if numbers else values[0]


def _stream_path(folder: Path, rank: int) -> Path:
    return folder / f"{rank}.means"
