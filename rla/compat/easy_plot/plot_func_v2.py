"""Learning curves from a data root."""

from rla.compat._plot_calls import plot_func
from rla.compat._plot_legends import default_key_to_legend

__all__ = ["default_key_to_legend", "plot_func"]
