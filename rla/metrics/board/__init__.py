"""What the methods of `BoardWriter` put into an event.

Each module is imported on first use, as `board.images`: they need numpy, Pillow and the protos.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = ["bundles", "graphs", "images", "tensors"]

if TYPE_CHECKING:
    from rla.metrics.board import bundles, graphs, images, tensors
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
