"""A pickled `Run` names `receive` in this module."""

from rla.run.run import attach, receive

__all__ = ["attach", "receive"]
