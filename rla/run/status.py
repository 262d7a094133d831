"""Whether a run is still open, and what an exception means for how it ends."""

from __future__ import annotations

import os
import traceback
from typing import NamedTuple

from rla.errors import UsageError
from rla.runtime.process import STOP_SIGNALS
from rla.state.kinds import lineage
from rla.store.manifest import FAILED, FINISHED, INTERRUPTED
from rla.text.redaction import redact

_PRUNED = "optuna.exceptions.TrialPruned"


class Status:
    def __init__(self, record_date: str) -> None:
        self.has_ended = False
        #: Set once the run has been asked to stop.
        self.stop_signal: int | None = None
        #: A loop has answered that request, by raising SystemExit.
        self.has_stopped_a_loop = False
        self._record_date = record_date
        self._pid = os.getpid()

    @property
    def is_open(self) -> bool:
        """False in a forked child too: the run is its parent's."""
        return not self.has_ended and self._pid == os.getpid()

    def request_stop(self, number: int) -> None:
        self.stop_signal = number

    def check_not_ended(self, call: str) -> None:
        if self.has_ended:
            raise UsageError(
                f"{call} came after the run {self._record_date} ended. Start a new run, or resume this one."
            )

    def with_signal(self, ending: Ending) -> Ending:
        return ending._replace(status=INTERRUPTED) if self.stop_signal else ending


class Ending(NamedTuple):
    """Holds no exception, which would keep the variables of a whole training alive."""

    status: str = FINISHED
    traceback: str | None = None
    is_pruned: bool = False

    @staticmethod
    def after(error: BaseException | None) -> Ending:
        if error is None:
            return Ending()
        if _PRUNED in lineage(type(error)):
            return Ending(INTERRUPTED, is_pruned=True)
        if isinstance(error, KeyboardInterrupt):
            return Ending(INTERRUPTED, format_error(error))
        code = _exit_code(error)
        if code is None or (isinstance(code, int) and code == 0):
            return Ending()
        if isinstance(code, int) and code - 128 in STOP_SIGNALS:
            return Ending(INTERRUPTED)
        return Ending(FAILED, format_error(error))


def format_error(error: BaseException) -> str:
    return redact("".join(traceback.format_exception(error)))


def _exit_code(error: BaseException) -> object:
    if isinstance(error, SystemExit):
        return error.code
    # How a click or typer command exits.
    return getattr(error, "exit_code", 1) if type(error).__name__ == "Exit" else 1
