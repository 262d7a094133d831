"""Trials that an earlier version of rla recorded with another id or command, and that go on as they began."""

from __future__ import annotations

import json
from collections.abc import Sequence

from rla.store.assignment import read_links
from rla.store.manifest import FINISHED
from rla.sweep.attempts import read_state
from rla.sweep.folder import Sweep
from rla.sweep.passwords import as_stored, holds_secrets
from rla.sweep.space import Trial, identifying
from rla.sweep.values import arguments
from rla.text import notices
from rla.text.redaction import MASK
from rla.text.redaction.commands import mask_command
from rla.text.redaction.values import mask_json


def with_ids_from_secrets(sweep: Sweep, command: Sequence[str], trials: list[Trial]) -> list[Trial]:
    """Earlier versions worked a trial's id out from its secrets too. Such a trial keeps that id."""
    masked = mask_command(command)
    if not any(holds_secrets(masked, trial) for trial in trials):
        return trials

    def look(trial: Trial) -> str:
        return json.dumps([mask_json(trial.params), sorted(identifying(trial.command))], sort_keys=True)

    recorded, current = sweep.trials(), {trial.id for trial in trials}
    unclaimed: dict[str, list[str]] = {}
    for trial in recorded:
        if trial.id not in current:
            unclaimed.setdefault(look(trial), []).append(trial.id)
    known = {trial.id for trial in recorded}
    kept = []
    for trial in trials:
        earlier = unclaimed.get(look(trial)) if unclaimed and trial.id not in known else None
        kept.append(trial._replace(id=earlier.pop(0)) if earlier else trial)
    return kept


def as_they_began(sweep: Sweep, command: Sequence[str], trials: list[Trial]) -> list[Trial]:
    """Hydra's null used to be left out, and `{name}` used to be text."""
    masked, end = mask_command(command), len(command)
    if not any(trial.command[:end] != list(command) or _passes_null(trial) for trial in trials):
        return trials
    recorded = {_key(trial): trial for trial in sweep.trials() if trial.command[1:end] == masked[1:]}
    ids, kept, unchanged = {trial.id for trial in trials}, [], []
    for trial in trials:
        earlier = recorded.get(_key(trial))
        if earlier is None or MASK in str(earlier.params) or not _is_same_trial(trial, earlier, ids, end):
            kept.append(trial)
        elif sorted(earlier.command[1:]) != sorted(as_stored(masked, trial).command[1:]) and _has_begun(sweep, earlier):
            kept.append(Trial(earlier.id, trial.params, [*command, *earlier.command[end:]]))
            unchanged.append(earlier.id)
        else:
            kept.append(trial._replace(id=earlier.id))
    if unchanged:
        notices.warn(
            "an earlier version of rla passed no null to Hydra, and filled no {name} in. Trials that it began keep "
            f"their command: {notices.first_of(unchanged)}. To run one anew, remove its run and its folder in "
            f"{sweep.folder / 'trials'}."
        )
    return kept


def _passes_null(trial: Trial) -> bool:
    return any(value is None and f"{name}=null" in trial.command for name, value in trial.params.items())


def _key(trial: Trial) -> str:
    return json.dumps(trial.params, sort_keys=True)


def _is_same_trial(trial: Trial, earlier: Trial, ids: set[str], end: int) -> bool:
    """The same values in another style are another trial."""
    has_same_style = set(earlier.command[end:]) <= set(arguments(trial.params, "hydra"))
    return earlier.id == trial.id or (_passes_null(trial) and has_same_style and earlier.id not in ids)


def _has_begun(sweep: Sweep, trial: Trial) -> bool:
    folder = sweep.trial_folder(trial.id)
    state = read_state(folder)
    return state.is_held or state.status == FINISHED or bool(read_links(folder))
