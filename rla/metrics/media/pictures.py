"""Arrays, tensors, Pillow images and matplotlib figures, as the bytes of image files."""

from __future__ import annotations

import io
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy
from PIL import Image

from rla.metrics.values import as_array

CHANNELS = (1, 3, 4)
_SHOWN_BY_TENSORBOARD = ("png", "jpg", "jpeg", "gif")


class Encoded(NamedTuple):
    extension: str
    data: bytes
    #: In a format that TensorBoard shows. Empty if there is none.
    preview: bytes


class Converter:
    """Floats run from 0 to 1. Once one exceeds 2 they run to 255, for good: a dark frame must not flash."""

    def __init__(self, layout: str | None) -> None:
        self._layout = layout
        self._white = 1

    def picture(self, image: Any) -> Image.Image:
        """In the mode L, RGB or RGBA."""
        if isinstance(image, Image.Image):
            if image.mode in ("L", "RGB", "RGBA"):
                return image
            if image.mode != "F":
                return image.convert("RGBA" if "A" in image.mode or "transparency" in image.info else "RGB")
        pixels = _channels_last(as_array(image), self._layout)
        if pixels.dtype.kind not in "iu":
            pixels = pixels.astype("float32")
            if pixels.max(initial=0, where=numpy.isfinite(pixels)) > 2:
                self._white = 255
            pixels = (numpy.nan_to_num(pixels).clip(0, self._white) * (255 / self._white)).round()
        if pixels.dtype != "uint8":
            pixels = pixels.astype("float32").clip(0, 255).astype("uint8")
        return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def _channels_last(pixels: Any, layout: str | None) -> Any:
    shape = pixels.shape
    if layout is None:
        pixels = pixels[0] if pixels.ndim == 4 and len(pixels) == 1 else pixels
        channels_first = pixels.ndim == 3 and len(pixels) in CHANNELS and pixels.shape[2] not in CHANNELS
        layout = "HW" if pixels.ndim == 2 else "CHW" if channels_first else "HWC"
    if sorted(layout := layout.upper()) in (["H", "W"], ["C", "H", "W"]) and pixels.ndim == len(layout):
        pixels = numpy.atleast_3d(pixels.transpose([layout.index(axis) for axis in "HWC" if axis in layout]))
        if pixels.size and pixels.shape[2] in CHANNELS:
            return pixels
    raise ValueError(
        f"an array of shape {shape} is not one image in the layout HW, HWC or CHW, with 1, 3 or 4 channels"
    )


def bytes_of(picture: Image.Image, extension: str, **options: Any) -> bytes:
    if (kind := "PNG" if extension == "png" else Image.registered_extensions().get(f".{extension}")) is None:
        raise ValueError(f"pixels cannot be stored as .{extension}. End the name with .png or .jpg")
    file = io.BytesIO()
    (picture.convert("RGB") if kind == "JPEG" and picture.mode == "RGBA" else picture).save(file, kind, **options)
    return file.getvalue()


def encode_image(image: Any, extension: str, layout: str | None) -> Encoded:
    picture = Converter(layout).picture(image)
    data = bytes_of(picture, extension)
    return Encoded(extension, data, data if extension in _SHOWN_BY_TENSORBOARD else bytes_of(picture, "png"))


def encode_figure(drawn: Any, extension: str, close: bool, options: Mapping[str, Any]) -> Encoded:
    """`drawn` is a figure, something that has one such as an Axes, or None for pyplot's current figure."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if drawn is None or drawn is pyplot:
        if not pyplot or not pyplot.get_fignums():
            raise ValueError("pyplot has no open figure. Pass the figure")
        drawn = pyplot.gcf()
    if not hasattr(figure := getattr(drawn, "figure", drawn), "savefig"):
        raise ValueError(f"a {type(drawn).__name__} is not a matplotlib figure. For pixels, use log_image")

    def saved_as(kind: str) -> bytes:
        figure.savefig(file := io.BytesIO(), **{**options, "format": kind})
        return file.getvalue()

    try:
        data = saved_as(extension)
        return Encoded(extension, data, data if extension in _SHOWN_BY_TENSORBOARD else saved_as("png"))
    finally:
        if close and pyplot:
            pyplot.close(figure)


def add_preview(event: Any, tag: str, preview: bytes) -> None:
    stored = event.summary.value.add(tag=tag).image
    with Image.open(io.BytesIO(preview)) as opened:
        stored.width, stored.height = opened.size
        stored.colorspace = 3 if opened.mode == "P" else len(opened.getbands())
    stored.encoded_image_string = preview
