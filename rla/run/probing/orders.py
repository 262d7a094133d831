"""What `rla check` tells the script that it starts, and the files in which the script answers."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

from rla.config.variables import read_variable
from rla.store.atomic import write_atomically

VARIABLE = "RLA_CHECK"

#: The four starts. The first decides how far all of them go.
FIRST, SECOND, KILLED, RESUMED = "first", "second", "killed", "resumed"
#: The answers: which run is watched, that it still makes steps, and that it waits to be killed.
OPENED, PROGRESS, STOPPED = "opened", "progress", "stopped"
#: The pictures: at the first turn, at the checkpoint or its restore, one turn later, and at the last turn.
AT_START, AT_CHECKPOINT, AT_NEXT, AT_END = "start", "checkpoint", "next", "end"

#: The number of the "loop" of a script that saves its checkpoints itself.
OWN_LOOP = 0


class Turn(NamedTuple):
    """A place between two steps where a checkpoint can be saved. Later ones compare as greater."""

    #: Counts the calls of `run.steps`, `learn` or `fit` from 1.
    loop: int
    #: How many steps of that loop are done.
    done: int


class Orders(NamedTuple):
    """Holds only JSON values, because it travels in an environment variable."""

    role: str
    root: str
    #: Where the answers go.
    folder: str
    #: For the first start: how many steps to make. None leaves it to the time that they take.
    steps: int | None = None
    kill_at: Turn | None = None
    #: None lets the run come to its own end.
    stop_at: Turn | None = None

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(self._asdict())}

    def file(self, name: str) -> Path:
        return Path(self.folder, name)

    def write(self, name: str, answer: Any) -> None:
        write_atomically(self.file(name), json.dumps(answer).encode())

    def read(self, name: str) -> Any:
        """None if the script has not given that answer."""
        try:
            return json.loads(self.file(name).read_bytes())
        except FileNotFoundError:
            return None


def current_orders() -> Orders | None:
    return read_variable(VARIABLE, "rla check", _as_orders)


def _as_orders(entries: Any) -> Orders:
    orders = Orders(**entries)
    return orders._replace(kill_at=as_turn(orders.kill_at), stop_at=as_turn(orders.stop_at))


def as_turn(pair: Any) -> Turn | None:
    return None if pair is None else Turn(*pair)
