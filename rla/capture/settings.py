"""What `rla run` tells the processes of its command, and how it gets rla into each of them."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rla.config.variables import read_variable

VARIABLE = "RLA_CAPTURE"
#: Python runs the `sitecustomize.py` in it before the script.
STARTUP_FOLDER = Path(__file__).parent.parent / "startup"


class CaptureSettings(NamedTuple):
    """Holds only JSON values, because it travels in an environment variable."""

    root: str
    #: A file that appears when any process starts a run.
    marker: str
    #: The process whose child the command is.
    launcher: int
    task: str | None = None
    config: str | None = None
    name: str | None = None
    tags: Sequence[str] = ()
    #: A trial's values, as typed.
    cell: Mapping[str, Any] = {}

    def added_to(self, environment: Mapping[str, str]) -> dict[str, str]:
        path = [str(STARTUP_FOLDER), *filter(None, [environment.get("PYTHONPATH")])]
        return {**environment, "PYTHONPATH": os.pathsep.join(path), VARIABLE: json.dumps(self._asdict())}


def capture_settings() -> CaptureSettings | None:
    return read_variable(VARIABLE, "rla run", lambda entries: CaptureSettings(**entries))


NOTHING_RECORDED = (
    "no run was recorded. The command must start a Python that has rla installed, without -I, -E or -S, and must "
    "add to PYTHONPATH rather than replace it. Behind a shell or a launcher, the script must also log something."
)
