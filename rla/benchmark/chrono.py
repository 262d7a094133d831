"""Times the stages of a benchmark, past their warm-up."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Mapping
from typing import Any

from rla.errors import ConfigError
from rla.timing.settings import Sync, checked_callable, settings
from rla.timing.totals import Spread
from rla.timing.tree import Tree

#: The run's profile has every block, since warming up and failing take time too.
_tree = Tree("benchmark")


class Stage(Spread):
    """`val` is the latest time, in seconds. `avg`, `min`, `max`, `sd` and `count` are 0 during the warm-up."""

    __slots__ = ("_left_to_skip", "val")

    def __init__(self, skip_obs: int) -> None:
        super().__init__()
        self.val = 0.0
        self._left_to_skip = skip_obs

    def _observe(self, seconds: float) -> None:
        self.val = seconds
        if self._left_to_skip:
            self._left_to_skip -= 1
        else:
            self.add(seconds)

    def to_dict(self) -> dict[str, Any]:
        return {"avg": self.avg, "min": self.min, "max": self.max, "sd": self.sd, "count": self.count, "unit": "s"}


class MultiStageChrono:
    """Drops the first `skip_obs` observations of each stage. `sync()` runs at both ends of a block."""

    def __init__(self, name: str | None = None, skip_obs: int = 10, sync: Sync | None = None) -> None:
        self.name = name
        self.stages: dict[str, Stage] = {}
        self._skip_obs = _checked(skip_obs)
        self._sync = checked_callable("sync", sync)

    @contextlib.contextmanager
    def time(self, name: str, skip_obs: int | None = None) -> Iterator[Stage]:
        """One observation of a stage, unless the block raises. A stage's first call may set its own `skip_obs`."""
        stage = self.stages.get(name := str(name)) or self.stages.setdefault(
            name, Stage(self._skip_obs if skip_obs is None else _checked(skip_obs))
        )
        if not settings.is_on:
            yield stage
            return
        if self._sync:
            self._sync()
        span = _tree.span(name)
        with span:
            yield stage
            if self._sync:
                self._sync()
        stage._observe(span.seconds)

    def to_dict(self, base: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """A copy of `base`, with the chrono's `name` if it has one, and each stage under its own."""
        named = {} if self.name is None else {"name": self.name}
        return {**(base or {}), **named, **{name: stage.to_dict() for name, stage in self.stages.items()}}


def _checked(skip_obs: Any) -> int:
    with contextlib.suppress(TypeError):
        if operator.index(skip_obs) >= 0:
            return operator.index(skip_obs)
    raise ConfigError(f"skip_obs must be a whole number, 0 or more, not {skip_obs!r:.80}.")
