"""The exceptions of the gtimer API, under gtimer's names."""

from __future__ import annotations

from rla.errors import ConfigError, UsageError


class GTimerError(UsageError):
    """A call does not fit the timer's state."""


class StartError(GTimerError):
    """The timer already holds times."""


class StoppedError(GTimerError):
    """The timer is stopped."""


class PausedError(GTimerError):
    """The timer is paused, or should be and is not."""


class UniqueNameError(GTimerError):
    """A stamp's name was used before."""


class LoopError(GTimerError):
    """A timed loop is open, or cannot go on."""


class BackdateError(GTimerError):
    """A moment lies outside the current interval."""


class ArgumentError(ConfigError, TypeError):
    """Also a TypeError, which is what gtimer raises."""
