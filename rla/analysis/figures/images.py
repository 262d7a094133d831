"""Saved images side by side."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from rla.analysis.figures import canvas
from rla.text.notices import warn

MAX_TILES = 256

_TILE_INCHES = 3.0
_TILE_PIXELS = (900, 900)


def tile(rows: Sequence[tuple[str, Sequence[Path]]]) -> Figure:
    """A row is a label and its files. Each image has its file's name above it. The figure becomes pyplot's current."""
    columns = max(len(files) for _, files in rows)
    with canvas.paper_style():
        size = (columns * _TILE_INCHES + 0.6, len(rows) * _TILE_INCHES * 0.9)
        figure, axes = canvas.new_figure(len(rows), columns, size, in_pyplot=True)
        for ax in axes:
            ax.set(xticks=[], yticks=[], frame_on=False)
        for index, (label, files) in enumerate(rows):
            axes[index * columns].set_ylabel(canvas.literal(label, 36), fontsize=8)
            for ax, file in zip(axes[index * columns :], files, strict=False):
                ax.set_title(canvas.literal(file.name, 40))
                try:
                    with Image.open(file) as picture:
                        picture.thumbnail(_TILE_PIXELS)
                        ax.imshow(picture.convert("RGBA"))
                except (OSError, Image.DecompressionBombError) as error:
                    warn(f"{file} is left out: it cannot be read as an image ({type(error).__name__}).")
    return figure
