"""Saved images side by side."""

from rla.compat._plot_images import plot_saved_images

__all__ = ["plot_saved_images"]
