"""Learning curves from a task's log directory."""

from rla.compat._plot_calls import plot_res_func

__all__ = ["plot_res_func"]
