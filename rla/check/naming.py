"""Says in words which object differs, how, and what to do about it."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rla.check.state import Suspect, Suspects
from rla.run.probing.picture import (
    GLOBAL_GENERATOR,
    SAVED,
    TRACKED,
    TRAINED,
    VALUE,
    Picture,
    Route,
    name_of,
    root_key,
    scope_of,
    spell,
)
from rla.text.notices import first_of

_MOST_SUSPECTS = 8
_MOST_PARTS = 3
_TRACED_AGAIN = (
    "A jitted function keeps the globals and attributes that it read at its first call. If training binds one of them "
    "again, a resume traces the function with the restored value. Pass such values to it as arguments."
)


def blame(suspects: Suspects, uses_jax: bool = False) -> list[str]:
    if suspects.lasting:
        lines = ["Not restored, the likeliest cause first:", *_listed(suspects.lasting)]
        if suspects.overwritten:
            lines.append(f"Not restored either, but overwritten by the next step: {names(suspects.overwritten)}.")
        return lines
    hints = [_TRACED_AGAIN] if uses_jax else []
    if suspects.overwritten:
        return ["Not restored, and overwritten only after the next step began:", *_listed(suspects.overwritten), *hints]
    advice = (
        "Look for code that counts from the start of the process, as enumerate(run.steps(...)) does, and for state "
        "that rla cannot see: in a cache, a file, another process, an installed package or a native library."
    )
    if suspects.later:
        return [
            f"All that the script can reach was restored, but a step later these differ: {names(suspects.later)}.",
            *hints,
            advice,
        ]
    return ["No object was found that differs after the restore.", *hints, advice]


def names(suspects: Iterable[Suspect]) -> str:
    return first_of([_title(suspect) for suspect in suspects], _MOST_SUSPECTS)


def paths(found: Iterable[Route]) -> str:
    """The items of one list count as the list."""
    return first_of(list(dict.fromkeys(re.sub(r"\[\d+\].*", "", _spelt(route)) for route in found)))


def leaves(found: Iterable[Route]) -> str:
    """To the last attribute, with the items of one list as one."""
    return first_of(list(dict.fromkeys(re.sub(r"\[\d+\]", "[*]", _spelt(route)) for route in found)))


def _listed(suspects: list[Suspect]) -> list[str]:
    lines = []
    for suspect in suspects[:_MOST_SUSPECTS]:
        scope = scope_of(suspect.root)
        place = f", in {scope}" if scope.endswith("()") else ""
        lines.append(f"  {_title(suspect)}{place}: {_remedy(suspect)}")
        lines += [f"      {_contrast(suspect, route)}" for route in _examples(suspect.routes)]
    if suspects[_MOST_SUSPECTS:]:
        lines.append(f"  Also: {names(suspects[_MOST_SUSPECTS:])}.")
    return lines


def _title(suspect: Suspect) -> str:
    return _spelt((suspect.root,))


def _spelt(route: Route) -> str:
    if scope_of(route[0]) == GLOBAL_GENERATOR:
        return f"the global generator of {name_of(route[0])}"
    return spell(route)


def _remedy(suspect: Suspect) -> str:
    scope, name, picture = scope_of(suspect.root), name_of(suspect.root), suspect.expected
    if scope == GLOBAL_GENERATOR:
        return "the script seeds it or draws from it after the restore. Do that before."
    if scope == TRACKED:
        return (
            "tracked, but it comes back different. Unless rla warned of it, either its state_dict leaves this out, or "
            "the script changes it after the restore: track it last."
        )
    if root_key(TRACKED, name) in picture.roots:
        return "the name was bound to another object after run.track. Use run.track_variables."
    if not picture.roots_in(TRACKED) and picture.roots_in(SAVED, TRAINED):
        return "add it to what is saved and loaded."
    node = picture.at((suspect.root,))
    if node and node.is_immutable:
        return "not tracked. Have run.track_variables cover it."
    remedy = "Keep it in a dict that is tracked" if node and node.kind == VALUE else "Pass it to run.track"
    if "." in name:
        return f"not tracked. {remedy}, or call run.track_variables() without names, after importing its module."
    return f"not tracked. {remedy}, or have run.track_variables cover it."


def _examples(found: list[Route]) -> list[Route]:
    """From different members, so that one large part does not hide the others."""
    columns = zip(*found, strict=False)
    shared = next((depth for depth, labels in enumerate(columns) if len(set(labels)) > 1), min(map(len, found)))
    by_member = {route[: shared + 1]: route for route in reversed(found)}
    return [route for route in found if by_member[route[: shared + 1]] is route][:_MOST_PARTS]


def _contrast(suspect: Suspect, route: Route) -> str:
    expected, found = _text(suspect.expected, route), _text(suspect.found, route)
    if expected == found:
        return f"{_spelt(route)} has other contents after the resume"
    return f"{_spelt(route)} is {expected} without the kill, {found} after the resume"


def _text(picture: Picture, route: Route) -> str:
    node = picture.at(route)
    return "missing" if node is None else node.text
