"""Figures and images, saved by step."""

from rla.compat._recorders import ImgRecorder, MatplotlibRecorder

__all__ = ["ImgRecorder", "MatplotlibRecorder"]
