"""wandb's images, videos, histograms and tables. Each takes its data when it is made, as scripts reuse buffers."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from rla.metrics import values
from rla.metrics.media.writer import MediaWriter
from rla.store.params import to_json
from rla.wandb._unknown import Unknown, warn_once

if TYPE_CHECKING:
    from rla.metrics.media.pictures import Encoded


class Media:
    """What cannot be read costs its warning when it is logged, under its key."""

    def __init__(self, encode: Callable[[], Encoded]) -> None:
        self._encoded: Encoded | Exception
        try:
            self._encoded = encode()
        except Exception as error:
            self._encoded = error

    def _save(self, writer: MediaWriter, key: str, step: int) -> None:
        writer.encoded(key, step, self._encode)

    def _encode(self) -> Encoded:
        if isinstance(self._encoded, Exception):
            raise self._encoded
        return self._encoded


class Image(Media):
    """An array, a tensor, a Pillow image, a matplotlib figure or a file. Captions, boxes and masks are left out."""

    def __init__(self, data_or_path: Any, mode: Any = None, caption: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(lambda: _encode_image(data_or_path))


class Video(Media):
    """A file, or frames of the shape ([videos,] time, channels, height, width)."""

    def __init__(self, data_or_path: Any, caption: Any = None, fps: Any = None, format: str | None = None) -> None:
        super().__init__(lambda: _encode_video(data_or_path, fps or 4, format or "gif"))


class Table(Media):
    """Saved as JSON, with `columns` and `data`."""

    def __init__(
        self, columns: Any = None, data: Any = None, rows: Any = None, dataframe: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        given: Any = next((each for each in (dataframe, data, rows) if each is not None), [])
        if hasattr(given, "itertuples"):
            columns, given = given.columns, given.itertuples(index=False)
        self.columns = ["Input", "Output", "Expected"] if columns is None else list(columns)
        self.data = list(map(list, given))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return Unknown(f"wandb.Table.{name}")

    def add_data(self, *data: Any) -> None:
        self.data.append(list(data))

    add_row = add_data

    def add_column(self, name: str, data: Iterable[Any], optional: bool = False) -> None:
        cells = list(data)
        self.data = self.data or [[] for _ in cells]
        self.columns.append(name)
        for row, cell in zip(self.data, cells, strict=False):
            row.append(cell)

    def get_column(self, name: str, convert_to: Any = None) -> list[Any]:
        index = self.columns.index(name)
        return [row[index] for row in self.data]

    def iterrows(self) -> Iterator[tuple[int, list[Any]]]:
        return enumerate(self.data)

    def get_dataframe(self) -> Any:
        import pandas

        return pandas.DataFrame(self.data, columns=self.columns)

    def _encode(self) -> Encoded:
        from rla.metrics.media.pictures import Encoded

        names = [values.clean_key(name) for name in self.columns]
        rows = [[_as_cell(name, cell) for name, cell in zip(names, row, strict=True)] for row in self.data]
        return Encoded("json", json.dumps({"columns": names, "data": rows}, allow_nan=False).encode(), b"")


class Histogram:
    """Of a sequence, or with the counts and edges that `numpy.histogram` gives."""

    def __init__(self, sequence: Any = None, np_histogram: Any = None, num_bins: int = 64) -> None:
        #: None if there is nothing to count.
        self._value: values.Histogram | None = None
        try:
            if np_histogram is None:
                self._value = values.histogram_of(values.as_array(sequence), num_bins)
            else:
                self._value = _from_counts(*map(values.as_array, np_histogram))
        except (TypeError, ValueError) as error:
            warn_once("histogram", f"a wandb.Histogram is left out, as it needs numbers: {str(error).rstrip('.')}.")
        self.histogram, self.bins = (self._value.counts, self._value.edges) if self._value else ([], [])


def is_figure(value: Any) -> bool:
    """pyplot itself stands for its current figure."""
    return hasattr(value if isinstance(value, ModuleType) else type(value), "savefig")


def _from_counts(counts: Any, edges: Any) -> values.Histogram | None:
    """Each value counts as the middle of its bin."""
    import numpy

    if not counts.sum() or not numpy.isfinite(edges).all():
        return None
    middles = (edges[1:] + edges[:-1]) / 2
    mean = float(numpy.average(middles, weights=counts))
    std = float(numpy.average((middles - mean) ** 2, weights=counts) ** 0.5)
    whole = [round(count) for count in counts.tolist()]
    limits = edges.astype(float).tolist()
    return values.Histogram(sum(whole), limits[0], limits[-1], mean, std, limits, whole)


def _as_cell(column: str, value: Any) -> Any:
    if isinstance(value, Media | Unknown | Histogram):
        return f"<{type(value).__name__}>"
    if isinstance(value, str):
        return values.to_value(value, column)
    (cell,) = to_json({column: value.tolist() if hasattr(value, "tolist") else value}).values()
    return cell


def _encode_image(given: Any) -> Encoded:
    import PIL.Image

    from rla.metrics.board.images import picture_of
    from rla.metrics.media.pictures import encode_figure, encode_image

    if isinstance(given, Image):
        return given._encode()
    if is_figure(given) or is_figure(getattr(given, "figure", None)):
        return encode_figure(given, "png", close=False, options={})
    if isinstance(given, str | os.PathLike):
        with PIL.Image.open(given) as opened:
            return encode_image(opened, "png", None)
    is_batch = getattr(given, "ndim", None) == 4 and len(given) > 1
    return encode_image(picture_of(given, "NCHW") if is_batch else given, "png", None)


def _encode_video(given: Any, fps: float, extension: str) -> Encoded:
    import numpy

    from rla.metrics.media.pictures import Encoded
    from rla.metrics.media.videos import encode_video

    if isinstance(given, str | os.PathLike):
        data, extension = Path(given).read_bytes(), Path(given).suffix[1:].lower()
    elif hasattr(given, "getvalue"):
        data = given.getvalue()
    else:
        frames = values.as_array(given)
        side_by_side = numpy.concatenate(list(frames), axis=-1) if frames.ndim == 5 else frames
        return encode_video(side_by_side, extension, fps, "CHW", warn_once)
    if extension not in ("gif", "mp4", "webm", "ogg"):
        raise ValueError(f"a video's file is a .gif, .mp4, .webm or .ogg, not a .{extension[:20]}")
    return Encoded(extension, data, data if extension == "gif" else b"")
