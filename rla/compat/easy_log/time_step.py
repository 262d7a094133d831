"""The singleton's step."""

from rla.metrics.clock import TimeStepHolder
from rla.run import current

__all__ = ["TimeStepHolder", "time_step_holder"]

time_step_holder = current.clock
