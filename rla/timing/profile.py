"""`timing.json`: where a run's time went, and what got slower between two runs. docs/format.md has the format."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rla.errors import StorageError, UnreadableError
from rla.store import reader
from rla.store.manifest import FORMAT_VERSION, check_version, read_json, write_json
from rla.text.notices import WarnOnce
from rla.text.redaction import redact
from rla.timing import totals
from rla.timing.totals import Place, Total, Totals

PROFILE_FILE = "timing.json"
MAX_PLACES = 10_000
MAX_NAME = 500
MAX_FILE_BYTES = 256 << 20
#: A smaller change in the time per call is called the same.
_NOISE = 0.05


class Line(NamedTuple):
    api: str
    place: Place
    calls: int
    total: float
    #: What its children leave. They can exceed it when they ran side by side.
    own: float
    share: float


class Profile(NamedTuple):
    seconds: float
    trees: dict[str, Totals]

    def lines(self) -> Iterator[Line]:
        """Parents before their children, and the longest first."""
        for api, tree in self.trees.items():
            children: dict[Place, list[Place]] = {}
            for place in dict.fromkeys(leaf[: n + 1] for leaf in tree for n in range(len(leaf))):
                children.setdefault(place[:-1], []).append(place)
            # Threads add up, and a first stamp may reach back to before the run.
            whole = max(self.seconds, sum(total.seconds for place, total in tree.items() if len(place) == 1))
            for place, own in _own_times(tree, children, ()):
                calls, seconds = tree.get(place, totals.NOTHING)
                yield Line(api, place, calls, seconds, own, seconds / whole if whole else 0.0)


def _own_times(tree: Totals, children: dict[Place, list[Place]], parent: Place) -> Iterator[tuple[Place, float]]:
    for place in sorted(children.get(parent, ()), key=lambda place: -tree.get(place, totals.NOTHING).seconds):
        inside = sum(tree.get(child, totals.NOTHING).seconds for child in children.get(place, ()))
        yield place, max(tree.get(place, totals.NOTHING).seconds - inside, 0.0)
        yield from _own_times(tree, children, place)


def read_profile(log_dir: Path) -> Profile:
    """Raises FileNotFoundError if the run timed nothing."""
    path = log_dir / PROFILE_FILE
    if reader.retried(path, path.stat).st_size > MAX_FILE_BYTES:
        raise StorageError(f"{path} is over {MAX_FILE_BYTES >> 20} MB, so rla did not write it. Restore it.")
    stored = read_json(path)
    check_version(stored.get("format_version"), path)
    try:
        trees = {api: dict(map(_read_entry, entries)) for api, entries in stored["trees"].items()}
        return Profile(_amount(stored["seconds"]), trees)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise StorageError(f"{path} is not a timing profile ({error!r:.200}). Restore the file from a copy.") from None


def _read_entry(entry: dict[str, Any]) -> tuple[Place, Total]:
    names = entry["path"]
    if not isinstance(names, list) or not 0 < len(names) <= totals.MAX_DEPTH:
        raise ValueError(f"a path has 1 to {totals.MAX_DEPTH} names")
    return tuple(map(str, names)), Total(int(_amount(entry["count"])), _amount(entry["total"]))


def _amount(value: Any) -> float:
    if not 0 <= (number := float(value)) < math.inf:
        raise ValueError(f"{value} is not a time or a count")
    return number


class ProfileKeeper:
    """Gives a run what was timed while it was open, on top of what its earlier attempts left."""

    def __init__(self, log_dir: Path, warn_once: WarnOnce) -> None:
        self._log_dir = log_dir
        self._warn_once = warn_once
        self._began = time.monotonic()
        self._baseline = totals.of_every_api()
        self._earlier = Profile(0.0, {})
        self._knows_earlier = False
        with contextlib.suppress(UnreadableError):
            self._read_earlier()

    def _read_earlier(self) -> None:
        try:
            self._earlier = read_profile(self._log_dir)
        except FileNotFoundError:
            pass
        except UnreadableError:
            raise
        except StorageError as error:
            self._warn_once(PROFILE_FILE, f"the run's timing starts afresh. {error}")
        self._knows_earlier = True

    def profile(self) -> Profile:
        trees = dict(self._earlier.trees)
        for api, tree in totals.of_every_api().items():
            merged = trees[api] = dict(trees.get(api, {}))
            for place, total in totals.since(self._baseline.get(api, {}), tree).items():
                totals.add(merged, tuple(redact(name)[:MAX_NAME] for name in place), *total)
        seconds = self._earlier.seconds + time.monotonic() - self._began
        return Profile(seconds, {api: tree for api, tree in trees.items() if tree})

    def save(self) -> None:
        try:
            if not self._knows_earlier:
                self._read_earlier()
            if (profile := self.profile()).trees:
                trees = {api: self._entries(api, tree) for api, tree in profile.trees.items()}
                stored = {"format_version": FORMAT_VERSION, "seconds": profile.seconds, "trees": trees}
                write_json(self._log_dir / PROFILE_FILE, stored)
        except Exception as error:
            self._warn_once.cannot_write(PROFILE_FILE, error)

    def _entries(self, api: str, tree: Totals) -> list[dict[str, Any]]:
        entries = list(tree.items())
        if len(entries) > MAX_PLACES:
            self._warn_once(
                (PROFILE_FILE, api),
                f"{PROFILE_FILE} keeps the {MAX_PLACES:,} longest blocks of {api}. Leave counters out of their names.",
            )
            entries = sorted(entries, key=lambda entry: -entry[1].seconds)[:MAX_PLACES]
        return [{"path": place, "count": calls, "total": float(seconds)} for place, (calls, seconds) in entries]


class Change(NamedTuple):
    api: str
    place: Place
    before: Line | None
    after: Line | None

    @property
    def ratio(self) -> float | None:
        """Of the times per call, so that runs of different lengths compare."""
        before, after = per_call(self.before), per_call(self.after)
        return after / before if before and after is not None else None

    @property
    def lost(self) -> float:
        """The seconds that the second run would have saved at the first one's pace."""
        if self.after is None:
            return -self.before.total if self.before else 0.0
        return self.after.total - (per_call(self.before) or 0.0) * max(self.after.calls, 1)

    @property
    def verdict(self) -> str:
        if self.before is None or self.after is None:
            return "gone" if self.after is None else "new"
        if self.ratio is None:
            return "slower" if self.lost > 0 else "same"
        if self.ratio > 1 + _NOISE:
            return "slower"
        return "faster" if self.ratio < 1 - _NOISE else "same"


def per_call(line: Line | None) -> float | None:
    # A block that was still running when the run died has time and no call.
    return line.total / max(line.calls, 1) if line else None


def changes(first: Profile, second: Profile) -> list[Change]:
    """The greatest loss first."""
    before, after = ({(line.api, line.place): line for line in profile.lines()} for profile in (first, second))
    found = [Change(*key, before.get(key), after.get(key)) for key in after | before]
    return sorted(found, key=lambda change: -change.lost)
