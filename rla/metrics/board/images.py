"""Images as torch's SummaryWriter takes them: in batches, with boxes, or as batches of videos."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy
from PIL import Image, ImageDraw

from rla.metrics.media.pictures import CHANNELS, Converter, add_preview, bytes_of, encode_figure
from rla.metrics.media.videos import encode_gif
from rla.metrics.values import as_array

_COLUMNS = 8


def add_picture(event: Any, tag: str, picture: Image.Image) -> None:
    add_preview(event, tag, bytes_of(picture, "png"))


def picture_of(image: Any, layout: str | None) -> Image.Image:
    """With N in the layout, the batch side by side. "CHW", torch's default, gives way to a shape that denies it."""
    if layout and "N" in layout.upper():
        return tiled(batch_of(image, layout), _COLUMNS)
    if layout == "CHW" and not isinstance(image, Image.Image):
        image = as_array(image)
        if image.ndim != 3 or len(image) not in CHANNELS:
            layout = None
    return Converter(layout).picture(image)


def batch_of(images: Any, layout: str) -> list[Image.Image]:
    layout = layout.upper()
    if "N" in layout:
        images = numpy.moveaxis(as_array(images), layout.index("N"), 0)
    return list(map(Converter(layout.replace("N", "")).picture, images))


def tiled(pictures: Sequence[Image.Image], columns: int, rows: int | None = None) -> Image.Image:
    if not pictures:
        raise ValueError("there are no images")
    width, height = max(each.width for each in pictures), max(each.height for each in pictures)
    columns = min(columns, len(pictures))
    sheet = Image.new("RGB", (columns * width, (rows or math.ceil(len(pictures) / columns)) * height))
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        sheet.paste(picture, (column * width, row * height))
    return sheet


def with_boxes(picture: Image.Image, boxes: Any, labels: str | Sequence[str] | None, scale: float) -> Image.Image:
    """A box is left, top, right and bottom."""
    drawn = picture.convert("RGB").resize((int(picture.width * scale), int(picture.height * scale)))
    pen = ImageDraw.Draw(drawn)
    names = [labels] if isinstance(labels, str) else list(() if labels is None else labels)
    for index, (left, top, right, bottom) in enumerate((as_array(boxes).reshape(-1, 4) * scale).tolist()):
        pen.line([(left, top), (right, top), (right, bottom), (left, bottom), (left, top)], "red", width=2)
        if index < len(names):
            pen.text((left + 3, top + 2), str(names[index]), "red")
    return drawn


def picture_of_figures(figures: Any, close: bool) -> Image.Image:
    listed = figures if isinstance(figures, list | tuple) else [figures]
    return tiled([Image.open(io.BytesIO(encode_figure(each, "png", close, {}).data)) for each in listed], _COLUMNS)


def add_videos(event: Any, tag: str, videos: Any, fps: float, layout: str) -> None:
    """One GIF, with the batch side by side."""
    array, layout = as_array(videos), layout.upper()
    if array.ndim == len(layout) - 1:
        array = numpy.expand_dims(array, layout.index("N"))
    if sorted(layout) != sorted("NTCHW") or array.ndim != len(layout):
        raise ValueError(f"an array of shape {array.shape} is not a batch of videos in the layout {layout}")
    converter, columns = Converter("CHW"), math.ceil(math.sqrt(array.shape[layout.index("N")]))
    moments = array.transpose([layout.index(axis) for axis in "TNCHW"])
    frames = (tiled(list(map(converter.picture, batch)), columns) for batch in moments)
    add_preview(event, tag, encode_gif(frames, 1 / fps))
