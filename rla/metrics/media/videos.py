"""Frames as the bytes of a video, encoded one at a time, so that a generator's are never all in memory."""

from __future__ import annotations

import importlib
import io
import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import numpy
from PIL import Image

from rla.metrics.media.pictures import Converter, Encoded, bytes_of
from rla.runtime.extras import how_to_install
from rla.text.notices import WarnOnce

MAX_FPS = 1000
#: TensorBoard plays only GIFs, which are large and slow to make. It gets at most this many frames, this large.
PREVIEW_FRAMES = 64
PREVIEW_SIZE = (256, 256)

_CODECS = {
    "mp4": ("h264", {"crf": "20", "preset": "veryfast"}),
    "webm": ("libvpx-vp9", {"crf": "30", "b": "0", "deadline": "realtime", "cpu-used": "6"}),
}
# Browsers play a GIF with shorter delays at 10 frames a second.
_LEAST_GIF_DELAY = 0.02


def encode_video(frames: Iterable[Any], extension: str, fps: float, layout: str | None, warn_once: WarnOnce) -> Encoded:
    if extension not in (*_CODECS, "gif"):
        raise ValueError(f"a video cannot be stored as .{extension}. End the name with .mp4, .webm or .gif")
    if not 0.01 <= (fps := float(fps)) <= MAX_FPS:
        raise ValueError(f"fps lies between 0.01 and {MAX_FPS}, so it cannot be {fps:g}")
    preview = _Preview()
    pictures = map(preview.watch, _of_one_size(frames, layout))
    if extension != "gif" and (av := _import_av(warn_once)):
        data = _compress(av, pictures, extension, fps)
    else:
        extension, data = "gif", encode_gif(pictures, 1 / fps)
    return Encoded(extension, data, encode_gif(iter(preview.frames), preview.stride / fps))


def _import_av(warn_once: WarnOnce) -> Any:
    try:
        return importlib.import_module("av")
    except ImportError:
        warn_once(
            "no av",
            "videos are saved as GIF, which is larger and has 256 colours. " + how_to_install("av", "MP4"),
        )
        return None


def _of_one_size(frames: Iterable[Any], layout: str | None) -> Iterator[Image.Image]:
    """Copies, since environments reuse their buffer. The first frame sets the size."""
    converter, size = Converter(layout and layout.upper().removeprefix("T")), None
    if getattr(frames, "ndim", None) == 5 and len(batch := list(frames)) == 1:
        frames = batch[0]
    for frame in frames:
        if frame is None:
            raise ValueError("a frame is None. Make the environment with render_mode='rgb_array'")
        picture = converter.picture(frame).convert("RGB")
        size = size or picture.size
        yield picture if picture.size == size else picture.resize(size)
    if size is None:
        raise ValueError("there are no frames")


def _compress(av: Any, pictures: Iterator[Image.Image], extension: str, fps: float) -> bytes:
    first, file = next(pictures), io.BytesIO()
    codec, options = _CODECS[extension]
    # Browsers need colour at half the resolution, and that needs even sides.
    padding = ((0, first.height % 2), (0, first.width % 2), (0, 0))
    with av.open(file, "w", format=extension) as container:
        stream = container.add_stream(codec, rate=Fraction(fps).limit_denominator(1001), options=options)
        stream.height, stream.width = first.height + first.height % 2, first.width + first.width % 2
        stream.pix_fmt = "yuv420p"
        for picture in itertools.chain([first], pictures):
            pixels = numpy.pad(numpy.asarray(picture), padding, "edge")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return file.getvalue()


def encode_gif(pictures: Iterator[Image.Image], seconds_per_frame: float) -> bytes:
    """Frames that would pass too quickly are left out, so that the whole takes as long as it should."""
    stride = int(numpy.ceil(_LEAST_GIF_DELAY / seconds_per_frame))
    first, *rest = (
        picture.quantize(method=Image.Quantize.FASTOCTREE) for picture in itertools.islice(pictures, 0, None, stride)
    )
    # A GIF counts in hundredths of a second. Rounding the running total keeps the error from adding up.
    ends = numpy.round(numpy.arange(len(rest) + 2) * stride * seconds_per_frame * 100)
    delays = (numpy.diff(ends).clip(2, 65535) * 10).astype(int).tolist()
    return bytes_of(first, "gif", save_all=True, append_images=rest, duration=delays if rest else delays[0], loop=0)


class _Preview:
    """Evenly spaced small frames of a video whose length is not known beforehand."""

    def __init__(self) -> None:
        self.frames: list[Image.Image] = []
        self.stride = 1
        self._seen = 0

    def watch(self, picture: Image.Image) -> Image.Image:
        if self._seen % self.stride == 0:
            self.frames.append(picture.copy())
            self.frames[-1].thumbnail(PREVIEW_SIZE)
            if len(self.frames) > PREVIEW_FRAMES:
                self.frames, self.stride = self.frames[::2], self.stride * 2
        self._seen += 1
        return picture
