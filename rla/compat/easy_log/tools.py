"""Timers, in their older place."""

from rla.monitor.timers import time_record, time_record_end, time_tracker, time_used_wrap

__all__ = ["time_record", "time_record_end", "time_tracker", "time_used_wrap"]
