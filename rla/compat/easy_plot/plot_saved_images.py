"""Saved images side by side."""

from rla.compat._plot_calls import plot_saved_images

__all__ = ["plot_saved_images"]
