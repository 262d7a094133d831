"""TensorFlow 1 savers that the program holds itself."""

from rla.compat._savers import load_checkpoint, new_saver, save_checkpoint

__all__ = ["load_checkpoint", "new_saver", "save_checkpoint"]
