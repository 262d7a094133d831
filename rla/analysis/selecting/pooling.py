"""Speaks up where the runs of a group are more than seeds of one experiment."""

from __future__ import annotations

from collections.abc import Sequence

from rla.analysis.selecting.fields import Fields
from rla.analysis.selecting.groups import Group, spell
from rla.analysis.selecting.guessing import Experiments, classes_of
from rla.text.notices import first_of, remark, warn


def check_groups(groups: Sequence[Group], fields: Fields | None = None) -> None:
    """`groups` are what is averaged. `fields`, if at hand, cover at least their runs."""
    if all(len(group.runs) < 2 for group in groups):
        return
    fields = fields or Fields([run for group in groups for run in group.runs])
    found = Experiments(fields)
    place = {run: index for index, run in enumerate(fields.runs)}
    members = [[place[run] for run in group.runs] for group in groups]
    _check_repeats(found, members)
    _check_settings(found, members)


def _check_repeats(found: Experiments, members: list[list[int]]) -> None:
    repeats = []
    for indices in members:
        seen: dict[object, int] = {}
        for index in indices:
            first = seen.setdefault((found.classes[index], found.seeds[index]), index)
            if first != index and found.seeds[index]:
                repeats.append((first, index))
    if repeats:
        one, other = (found.fields.runs[index].record_date for index in repeats[0])
        count = "1 run repeats" if len(repeats) == 1 else f"{len(repeats):,} runs repeat"
        warn(
            f"{count} the settings and seed of another, as {other} does those of {one}. Each counts as one more seed. "
            "`runs.latest()` or `--latest` keeps only the newest."
        )


def _check_settings(found: Experiments, members: list[list[int]]) -> None:
    def is_mixed(classes: list[int]) -> bool:
        return any(len({classes[index] for index in indices}) > 1 for indices in members)

    if not is_mixed(found.classes):
        return
    group_of = {index: number for number, indices in enumerate(members) for index in indices}
    # A run in no group is a class of its own, and so parts nothing.
    given = [[group_of.get(index, -1 - index) for index in range(len(found.classes))]]
    if found.environment:
        values = found.fields.values(found.environment)
        given.append(classes_of(values))
        if is_mixed(given[-1]):
            names = list(dict.fromkeys(spell(values[index]) for index in group_of))
            warn(
                f"runs of different environments are averaged: {found.environment!r} is {first_of(names, 3)}. "
                "Part them by it with `panel` in a figure, `env` in scores or `by`, or filter for one."
            )
    others = found.fewest(list(found.settings), given)
    if others:
        remark(f"runs that differ in {first_of(others)} are averaged too.")
