"""What an exception means for a run's status."""

from __future__ import annotations

import signal
import traceback
from typing import NamedTuple

from rla.state.kinds import lineage
from rla.store.manifest import FAILED, FINISHED, INTERRUPTED
from rla.text.redaction import redact

_STOP_STATUSES = {128 + getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)}
_PRUNED = "optuna.exceptions.TrialPruned"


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
        if isinstance(code, int) and code in _STOP_STATUSES:
            return Ending(INTERRUPTED)
        return Ending(FAILED, format_error(error))


def format_error(error: BaseException) -> str:
    return redact("".join(traceback.format_exception(error)))


def _exit_code(error: BaseException) -> object:
    if isinstance(error, SystemExit):
        return error.code
    # How a click or typer command exits.
    return getattr(error, "exit_code", 1) if type(error).__name__ == "Exit" else 1
