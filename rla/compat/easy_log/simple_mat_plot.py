"""One-line figures, saved by step."""

from rla.compat._recorders import simple_hist, simple_plot, simple_scatter

__all__ = ["simple_hist", "simple_plot", "simple_scatter"]
