"""Learning curves from a data root."""

from rla.compat._plot_calls import default_key_to_legend, plot_func

__all__ = ["default_key_to_legend", "plot_func"]
