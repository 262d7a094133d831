"""The singleton's step."""

from rla import current
from rla.metrics.clock import TimeStepHolder

__all__ = ["TimeStepHolder", "time_step_holder"]

time_step_holder = current.clock
