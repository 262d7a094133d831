"""Finds the checkpoint a caller asks for, and reads it while its run may still be saving."""

from __future__ import annotations

import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from rla.checkpoints.listing import CheckedPacks, Checkpoint, scan
from rla.checkpoints.retention import best_of
from rla.errors import CheckpointDamagedError, CheckpointNotFoundError, ConfigError, did_you_mean
from rla.text import notices

Result = TypeVar("Result")

_TRIES = 20


def steps_in(folder: Path, name: str, scan: Callable[[Path], list[Checkpoint]] = scan) -> list[int]:
    return sorted(c.step for c in scan(folder) if c.name == name and not c.problem)


def load(
    folder: Path,
    name: str,
    which: Any,
    read: Callable[[Checkpoint], Result],
    scan: Callable[[Path], list[Checkpoint]] = scan,
    checks_packs: bool = True,
) -> tuple[Checkpoint, Result]:
    """`which` is "latest", "best" or a step. "latest" passes over damaged checkpoints, saying so.

    A `read` that leaves the chunked arrays on disk need not wait for `checks_packs`.
    """
    failed_on = None
    for _ in range(_TRIES):
        found = scan(folder)
        try:
            return _load_from(found, folder, name, which, read, checks_packs)
        except (CheckpointDamagedError, FileNotFoundError):
            # A live run may have moved, pruned or replaced it under the reader.
            if found == failed_on:
                raise
            failed_on = found
    return _load_from(scan(folder), folder, name, which, read, checks_packs)


def _load_from(
    found: list[Checkpoint],
    folder: Path,
    name: str,
    which: Any,
    read: Callable[[Checkpoint], Result],
    checks_packs: bool,
) -> tuple[Checkpoint, Result]:
    *fallbacks, checkpoint = _candidates(found, folder, name, which)
    checked: CheckedPacks = {}
    while True:
        try:
            checkpoint.verify(checked if checks_packs else dict.fromkeys(checkpoint.packs))
            return checkpoint, read(checkpoint)
        except CheckpointDamagedError as error:
            if not fallbacks or scan(folder) != found:
                raise
            checkpoint = fallbacks.pop()
            notices.warn(f"{error} Falling back to {checkpoint.stem}.")


def _candidates(found: list[Checkpoint], folder: Path, name: str, which: Any) -> list[Checkpoint]:
    named = [checkpoint for checkpoint in found if checkpoint.name == name]
    if not named:
        hint = did_you_mean(name, {c.name for c in found}) or " The run has not saved one."
        raise CheckpointNotFoundError(f"There is no checkpoint named {name!r} in {folder}.{hint}")
    if which is None or (isinstance(which, str) and which == "latest"):
        return named
    if isinstance(which, str) and which == "best":
        mode = next((c.best for c in reversed(named) if c.score is not None), "max")
        if best := best_of(named, mode):
            return [best]
        raise CheckpointNotFoundError(
            f"No checkpoint in {folder} has a score. Pass score= when saving. "
            "For the best policy of a stable-baselines3 run, use rla.integrations.sb3.load_policy."
        )
    try:
        step = int(which) if isinstance(which, str) else operator.index(which)
    except (TypeError, ValueError):
        raise ConfigError(f"A checkpoint is chosen by 'latest', 'best' or its step, not {which!r}.") from None
    if exact := [checkpoint for checkpoint in named if checkpoint.step == step]:
        return exact
    nearest = sorted(sorted((c.step for c in named), key=lambda other: abs(other - step))[:10])
    raise CheckpointNotFoundError(f"There is no {name}-{step} in {folder}. The nearest steps are {nearest}.")
