"""The timing engine. Its settings, the names in `__all__`, hold for every timing API."""

from rla.timing.settings import is_enabled, set_clock, set_enabled, set_sync

__all__ = ["is_enabled", "set_clock", "set_enabled", "set_sync"]
