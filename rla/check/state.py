"""Reads the pictures of the four starts: whether the final state agrees, and which objects were not restored."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from rla.check.clocks import Clocks
from rla.check.starts import Start
from rla.run.probing.orders import AT_CHECKPOINT, AT_END, AT_NEXT, AT_START, OWN_LOOP
from rla.run.probing.picture import (
    ARRAY,
    CUSTOM,
    GENERATOR,
    GLOBAL_GENERATOR,
    SAVED,
    TRACKED,
    TRAINED,
    VALUE,
    WEIGHTS,
    Picture,
    Route,
    differences,
    differs,
    routes,
    scope_of,
    spell,
)
from rla.run.probing.window import idle

_NOTHING = Picture([], {}, [], False)


class Suspect(NamedTuple):
    """What differs under one variable or tracked name."""

    routes: list[Route]
    #: The straight and the resumed picture in which it does.
    expected: Picture
    found: Picture

    @property
    def root(self) -> str:
        return self.routes[0][0]


class Suspects(NamedTuple):
    #: The likeliest first.
    lasting: list[Suspect]
    #: The next step made these agree again, but it may have read them first.
    overwritten: list[Suspect]
    #: Only if there are no others: what agreed after the restore, and differed a step later.
    later: list[Suspect]


class Straight:
    """The two starts without a kill. What differs between them says nothing about a resume."""

    def __init__(self, first: Start, second: Start, clocks: Clocks) -> None:
        self.second, self.clocks = second, clocks
        self.start = first.picture(AT_START) or _NOTHING
        self.second_start = second.picture(AT_START) or _NOTHING
        self.end = second.picture(AT_END) or _NOTHING
        self._first_end = first.picture(AT_END) or _NOTHING
        # A script that saves by the clock does not halt twice at one step.
        self.ends_agree = first.last_turn == second.last_turn
        self.unsteady = final_differences(self._first_end, self.end) if self.ends_agree else []

    def has_changed(self, route: Route) -> bool:
        """In the training, as opposed to a path or a name that each process makes up once."""
        # At the run's end, the function that had the variables may have returned.
        later = (self.second.picture(AT_CHECKPOINT) or _NOTHING, self.end)
        return any(route[0] in picture.roots and differs(self.second_start, picture, route) for picture in later)

    def is_noise(self, route: Route) -> bool:
        return self.clocks.is_sure(spell(route)) or _node_differs(self._first_end, self.end, route)

    def unsteady_arrays(self) -> list[Route]:
        """Tracked ones. Only the first element counts, because the rest of `numpy.empty` may be anything."""
        found = []
        for route in self.unsteady:
            one, other = self._first_end.at(route), self.end.at(route)
            if not (one and other) or self.clocks.is_sure(spell(route)):
                continue
            is_data = one.kind == ARRAY and one.text != other.text and not self.clocks.is_likely(spell(route))
            if one.kind == WEIGHTS or (is_data and self.has_changed(route)):
                found.append(route)
        return found

    def unseeded_generators(self) -> list[Route]:
        """Those that the training draws from."""
        unsteady = differences(self.start, self.second_start, routes(self.start.roots))
        return [route for route in unsteady if _kind(self.start, route) == GENERATOR and self.has_changed(route)]


class Resumed:
    """The killed start and its resume, beside the straight ones."""

    def __init__(self, straight: Straight, killed: Start, resumed: Start) -> None:
        self._straight, self._killed, self._resumed = straight, killed, resumed
        self._saved = killed.picture(AT_CHECKPOINT) or _NOTHING
        self._restored = resumed.picture(AT_CHECKPOINT) or _NOTHING
        self._end = resumed.picture(AT_END) or _NOTHING
        self._is_own_loop = killed.checkpoint_turn is not None and killed.checkpoint_turn.loop == OWN_LOOP
        self._is_at_same_turn = straight.second.checkpoint_turn == killed.checkpoint_turn
        self.ends_agree = (
            bool(resumed.stopped) and straight.ends_agree and resumed.last_turn == straight.second.last_turn
        )

    def final_differences(self) -> list[Route]:
        """In what was tracked or saved, and in weights even if they were not."""
        straight = self._straight
        if not self.ends_agree:
            return []
        found = [
            route
            for route in self._unequal_at_end()
            if not self._began_unequal(route) and (_kind(straight.end, route) != VALUE or straight.has_changed(route))
        ]
        lost = [route for suspect in self.lingering() for route in suspect.routes]
        weights = [route for route in lost if _kind(self._end, route) == WEIGHTS]
        # Those that stood still since the restore may be a copy, which is made anew before it is used.
        return found + [route for route in weights if differs(self._restored, self._end, route)]

    def left_out(self) -> list[Route]:
        """Tracked values that training changes and that cannot be compared."""
        straight = self._straight
        unsteady = straight.unsteady + list(filter(self._began_unequal, self._unequal_at_end()))
        return list(filter(straight.has_changed, unsteady))

    def _unequal_at_end(self) -> list[Route]:
        straight = self._straight
        if not self.ends_agree:
            return []
        return [route for route in final_differences(straight.end, self._end) if not straight.is_noise(route)]

    def _began_unequal(self, route: Route) -> bool:
        """An array that differed before the kill. Two starts often get the same leftovers from `numpy.empty`."""
        second, killed = self._straight.second, self._killed
        if self._is_at_same_turn:
            moment = AT_CHECKPOINT
        elif second.first_turn == killed.first_turn:
            moment = AT_START
        else:
            return False
        one, other = second.picture(moment) or _NOTHING, killed.picture(moment) or _NOTHING
        return _kind(one, route) == ARRAY and _node_differs(one, other, route)

    def compared(self) -> list[str]:
        """In words, what the steps changed and what is equal at the end."""
        straight = self._straight
        if not self.ends_agree:
            return []
        left_out = self.left_out()
        tracked = [route for route in routes(straight.end.roots_in(TRACKED)) if route not in left_out]
        found = [spell(route) for route in tracked if straight.has_changed(route)]
        if straight.end.roots_in(SAVED):
            found.insert(0, "what the script saves")
        return self._compared_in_model() + found

    def _compared_in_model(self) -> list[str]:
        """In a warm-up, only its buffers and environments change."""
        straight = self._straight
        model = routes(straight.end.roots_in(TRAINED))
        changed = {_kind(straight.end, route) for route in differences(straight.start, straight.end, model)}
        if WEIGHTS in changed:
            return ["the model's weights"]
        unequal = [route for route in differences(straight.end, self._end, model) if not straight.is_noise(route)]
        has_unequal_data = any(_kind(straight.end, route) in (ARRAY, GENERATOR) for route in unequal)
        return ["the model's arrays and generators"] if ARRAY in changed and not has_unequal_data else []

    def idle(self, first: Start) -> list[str]:
        """What had learnt nothing by the kill. If the whole run never changes it, it was not meant to learn."""
        second, at_end = self._straight.second, first.stopped["idle"]
        if second.checkpoint_turn in (None, second.first_turn):
            at_kill = at_end
        else:
            at_kill = idle(self._straight.second_start, second.picture(AT_CHECKPOINT) or _NOTHING)
        return [name for name in at_kill if first.last_turn is not None or name not in at_end]

    def has_lost_something(self) -> bool:
        """That the training changes."""
        suspects = self.suspects()
        return bool(_keep(suspects.lasting + suspects.overwritten, self._straight.has_changed))

    def suspects(self) -> Suspects:
        expected_next = (self._killed if self._is_own_loop else self._straight.second).picture(AT_NEXT)
        found_next = self._resumed.picture(AT_NEXT)
        at_restore = self._compare(self._saved, self._restored, AT_CHECKPOINT)
        if expected_next is None or found_next is None:
            return Suspects(self._ranked(at_restore), [], [])
        at_next = self._compare(expected_next, found_next, AT_NEXT)
        if self._is_own_loop:
            # Its set-up goes on after the restore, so what it lacked then counts only if it is still wrong.
            lasting = _keep(at_next, lambda route: differs(self._saved, self._restored, route))
            return Suspects(self._ranked(lasting), [], [] if lasting else at_next)
        lasting = [one for one in at_restore if any(differs(expected_next, found_next, route) for route in one.routes)]
        overwritten = [one for one in at_restore if one.root not in {other.root for other in lasting}]
        return Suspects(self._ranked(lasting), overwritten, [] if at_restore else at_next)

    def lingering(self) -> list[Suspect]:
        """After an exact resume: what the training changes, was not restored, and still differs at the end."""
        straight = self._straight

        def lingers(route: Route) -> bool:
            if straight.is_noise(route) or _is_within_framework(self._saved, route) or not straight.has_changed(route):
                return False
            return route[0] not in straight.end.roots or differs(straight.end, self._end, route)

        return _keep(self.suspects().lasting, lingers) if self.ends_agree else []

    def _compare(self, expected: Picture, found: Picture, name: str) -> list[Suspect]:
        """A variable that only one start has set so far is the loop's own, and so is one that is not read again."""
        shared = [root for root in expected.roots if root in found.roots and root not in expected.unread]
        tracked = [root for root in shared if scope_of(root) == TRACKED]
        variables = [root for root in shared if scope_of(root) not in (TRACKED, TRAINED, SAVED)]
        one, other = (start.picture(name) for start in (self._straight.second, self._killed))

        def is_steady(route: Route) -> bool:
            is_noise = one and other and self._is_at_same_turn and _node_differs(one, other, route)
            return not is_noise and not self._straight.clocks.is_sure(spell(route))

        by_root: dict[str, list[Route]] = {}
        for route in filter(is_steady, differences(expected, found, routes(tracked), routes(variables))):
            by_root.setdefault(route[0], []).append(route)
        return [Suspect(group, expected, found) for group in by_root.values()]

    def _ranked(self, suspects: list[Suspect]) -> list[Suspect]:
        """What training leaves alone and yet differs, such as the step to start from, is mostly meant to."""
        changed = _keep(suspects, self._straight.has_changed)
        saved = {node.digest for node in self._saved.below(self._saved.roots_in(SAVED)) if node.kind != VALUE}

        def rank(suspect: Suspect) -> tuple[bool, bool, bool]:
            nodes = [self._saved.at(route) for route in suspect.routes]
            was_saved = all(node and node.digest and node.digest in saved for node in nodes)
            # Arrays of the script's own are often filled anew by each step.
            is_bare_array = _kind(suspect.expected, (suspect.root,)) == ARRAY
            return was_saved, scope_of(suspect.root) == GLOBAL_GENERATOR, is_bare_array

        roots = {suspect.root for suspect in changed}
        tracked = [one for one in suspects if scope_of(one.root) == TRACKED and one.root not in roots]
        return sorted(changed, key=rank) + tracked if changed else suspects


def final_differences(expected: Picture, found: Picture) -> list[Route]:
    """In what was tracked or saved. Of an adapter's model, only in its weights: the rest is the framework's."""
    roots = [root for root in expected.roots_in(TRACKED, SAVED, TRAINED) if root in found.roots]
    return [route for route in differences(expected, found, routes(roots)) if _is_state(expected, route)]


def _is_state(picture: Picture, route: Route) -> bool:
    """An object that chooses its own state may keep counts and flags out of it."""
    if scope_of(route[0]) == TRAINED:
        return _kind(picture, route) == WEIGHTS
    is_within_custom = any(_kind(picture, route[:length]) == CUSTOM for length in range(1, len(route)))
    return not is_within_custom or _kind(picture, route) in (ARRAY, WEIGHTS, GENERATOR)


def _is_within_framework(picture: Picture, route: Route) -> bool:
    """An adapter's model, or a wrapper such as torch's DDP, keeps books that a resume rightly begins anew."""
    models = {picture.roots[root] for root in picture.roots_in(TRAINED)}
    owners = [route[:length] for length in range(1, len(route))]
    is_private_flag = route[-1].startswith("._") and _kind(picture, route[:-1]) == CUSTOM
    return is_private_flag or any(picture.index_of(owner) in models for owner in owners)


def _kind(picture: Picture, route: Route) -> str | None:
    node = picture.at(route)
    return node and node.kind


def _node_differs(one: Picture, other: Picture, route: Route) -> bool:
    here, there = one.at(route), other.at(route)
    return (here and here.digest) != (there and there.digest)


def _keep(suspects: Iterable[Suspect], is_wanted: Callable[[Route], bool]) -> list[Suspect]:
    narrowed = (suspect._replace(routes=list(filter(is_wanted, suspect.routes))) for suspect in suspects)
    return [suspect for suspect in narrowed if suspect.routes]
