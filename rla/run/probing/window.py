"""How far a check goes and where it kills, as the first start finds out.

A resume that is tried before anything was learnt proves little: an optimizer has no state yet. So the window
grows until the weights have moved and something was logged, and the kill comes after that.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from rla.run.probing.orders import OWN_LOOP, Turn
from rla.run.probing.picture import ARRAY, SAVED, TRACKED, WEIGHTS, Picture, differences, name_of, routes

#: Of training in the first start. The longer limit is for a script that has not learnt or logged yet.
SECONDS, LONGEST_SECONDS = 5.0, 30.0
#: Steps this cheap would only fill the disk.
ENOUGH_TURNS = 20_000
FEWEST_TURNS = 6

ALL_WEIGHTS = "the weights"


class _Seen(NamedTuple):
    turn: Turn
    rows: int
    can_kill: bool


class Window:
    def __init__(self, steps: int | None, take_picture: Callable[[], Picture]) -> None:
        self._steps, self._take_picture = steps, take_picture
        self._seen: list[_Seen] = []
        self._start: Picture | None = None
        #: What ought to change in a training, and has not yet.
        self._idle: list[str] = []
        #: The turn, by its place among those seen, at which that list last got shorter.
        self._learnt_at = 0
        self._steps_done = self._next_look = 0
        self._began = self._seconds_looking = 0.0

    def begin(self, start: Picture) -> None:
        """Called again when a loop follows the checkpoints of a set-up."""
        self._seen, self._start, self._idle = [], start, idle(start, start)
        self._learnt_at = self._steps_done = self._next_look = 0
        self._began, self._seconds_looking = time.monotonic(), 0.0

    def add(self, turn: Turn, rows: int) -> None:
        last = self._seen[-1].turn if self._seen else Turn(turn.loop, 0 if turn.loop == OWN_LOOP else turn.done)
        self._steps_done += turn.done - last.done if turn.loop == last.loop else 1
        is_within_loop = bool(self._seen) and turn.loop == last.loop
        self._seen.append(_Seen(turn, rows, can_kill=is_within_loop or turn.loop == OWN_LOOP))
        is_affordable = self._seconds_looking < 1 + self._seconds / 4
        if self._idle and len(self._seen) > max(self._next_look, 1) and is_affordable:
            self._look()

    @property
    def is_complete(self) -> bool:
        turns = len(self._seen) - 1
        if not any(seen.can_kill for seen in self._seen[-3:-1]):
            return False
        if self._steps is not None:
            return self._steps_done >= self._steps
        has_room = turns >= max(FEWEST_TURNS, 1.5 * self._learnt_at)
        has_logged = self._seen[-1].rows > self._seen[(self._learnt_at + turns) // 2].rows
        if has_room and has_logged and not self._idle:
            return self._seconds >= SECONDS or turns >= ENOUGH_TURNS
        # Learning that has only just begun gets some more time.
        return self._seconds >= LONGEST_SECONDS * (1 if has_room else 1.5)

    def conclude(self, end: Picture, rows: int) -> dict[str, Any]:
        """`rows` is how many the run has logged by the end."""
        return {"kill_at": self._choose_kill(rows), "idle": idle(self._start or end, end)}

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._began - self._seconds_looking

    def _look(self) -> None:
        assert self._start is not None
        began, turns = time.monotonic(), len(self._seen) - 1
        still_idle = idle(self._start, self._take_picture())
        if len(still_idle) < len(self._idle):
            self._idle, self._learnt_at = still_idle, turns
        self._next_look = int(turns * 1.15) + 1
        self._seconds_looking += time.monotonic() - began

    def _choose_kill(self, rows: int) -> Turn | None:
        """Near the middle of the part that learns, with something logged after it."""
        places = [place for place, seen in enumerate(self._seen) if seen.can_kill]
        places = [place for place in places if self._seen[place].rows < rows] or places[:-1] or places
        places = [place for place in places if place >= self._learnt_at] or places[-1:]
        if not places:
            return None
        middle = (self._learnt_at + len(self._seen) - 1) // 2
        nearest = sorted(places, key=lambda place: abs(place - middle))[: min(60, 1 + len(places) // 3)]
        return self._seen[min(nearest, key=_roundness)].turn


def _roundness(place: int) -> int:
    """At a round step an episode, an epoch or a cycle has often just ended, and then it has no state to lose."""
    return sum(2 * (place % period == 0) + (place % period == 1) for period in range(2, 13))


def idle(start: Picture, now: Picture) -> list[str]:
    """The weights, if there are some and none has changed. Without any, the tracked arrays that have not."""
    if any(node.kind == WEIGHTS for node in now.nodes):
        before, after = ({node.digest for node in one.nodes if node.kind == WEIGHTS} for one in (start, now))
        return [ALL_WEIGHTS] if before == after else []
    return [
        name_of(root)
        for root in now.roots_in(TRACKED, SAVED)
        if any(node.kind == ARRAY for node in now.below([root])) and not any(differences(start, now, routes([root])))
    ]
