"""What a checkpoint holds beside the user's objects, so that a run can go on exactly."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any, NamedTuple

from rla.checkpoints.by_position.restorer import Layout
from rla.checkpoints.listing import DEFAULT_NAME, STATE_SUFFIX, Checkpoint, rank_stem
from rla.errors import CheckpointDamagedError
from rla.metrics import history
from rla.metrics.rows import AFTER_CHECKPOINT, AT_FAILURE, STEP, Row
from rla.run.position import Loop
from rla.store import reader
from rla.store.archive import Packed


class ResumeState(NamedTuple):
    #: The step of rows logged just then.
    step: int
    #: The turn at which `run.steps` goes on, its last step, its calls so far, and whether one was under way.
    loop_position: int
    loop_step: int
    loop_totals: list[int]
    loops: dict[int, Loop]
    in_loop: bool
    #: Where a program that counts for itself goes on.
    next_step: int
    #: How many lines the metrics record had.
    record_line: int
    #: Saved within a step, so rows still logged at that step belong to it.
    within_step: bool
    rng: dict[str, Any]
    logger: dict[str, Any]
    custom_data: Packed
    layout: Layout
    #: What was known not to be in the checkpoint.
    problems: list[str]

    def to_bytes(self) -> bytes:
        # Plain values, so that the file depends on no class.
        loops = {index: tuple(loop) for index, loop in self.loops.items()}
        return pickle.dumps(self._asdict() | {"loops": loops}, protocol=4)

    def rest_of_step(self, record: Path) -> tuple[int, set[str]]:
        """The last line of the record that a resume keeps, and the keys logged between the checkpoint and it."""

        def belongs(row: Row) -> bool:
            if self.in_loop:
                return (row.meta or {}).get(AFTER_CHECKPOINT) == self.loop_position - 1
            return row.cells[STEP] == self.step and AT_FAILURE not in (row.meta or {})

        if not self.within_step:
            return self.record_line, set()
        return reader.retried(record, lambda: history.rows_following(record, self.record_line, belongs))


def read_state(checkpoint: Checkpoint, rank: int = 0) -> ResumeState:
    """Runs a pickle. The checkpoint must have been verified."""
    stem = rank_stem(checkpoint.stem, rank) if rank else checkpoint.stem
    if (file_name := stem + STATE_SUFFIX) not in checkpoint.files:
        raise CheckpointDamagedError(
            f"{checkpoint.stem} in {checkpoint.folder} cannot be resumed from: {file_name} is missing."
        )
    stored = pickle.loads(reader.read_bytes(checkpoint.path(file_name)))
    if "loops" not in stored:
        stored = _fields_that_format_1_lacks(stored["loop_position"], stored["loop_totals"]) | stored
    stored["loops"] = {index: Loop(*fields) for index, fields in stored["loops"].items()}
    return ResumeState(*(stored[field] for field in ResumeState._fields))


def _fields_that_format_1_lacks(loop_position: int, totals: list[int]) -> dict[str, Any]:
    """All its loops were over totals. Where each began was not kept, so it is taken to be the end of those before."""
    loops, start = {}, 0
    for index, total in enumerate(totals):
        if total >= 0:  # not a framework's
            loops[index] = (start, start)
            start = min(max(start, total), loop_position)
    return {"loop_step": loop_position - 1, "loops": loops, "problems": []}


def resumable(found: list[Checkpoint]) -> list[Checkpoint]:
    """Of several names, the default one marks where training stands, and one such as "best" does not."""
    default = [checkpoint for checkpoint in found if checkpoint.name == DEFAULT_NAME]
    return default or [checkpoint for checkpoint in found if "best" not in checkpoint.name.lower()] or found
