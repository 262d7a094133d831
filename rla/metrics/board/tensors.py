"""Numbers for TensorBoard's plugins: histograms, sound, meshes, precision-recall curves and chart layouts."""

from __future__ import annotations

import io
import json
import wave
from collections.abc import Mapping, Sequence
from typing import Any

import numpy
from tensorboard.compat.proto.summary_pb2 import HistogramProto, SummaryMetadata
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as layout_metadata
from tensorboard.plugins.mesh import metadata as mesh_metadata
from tensorboard.plugins.mesh.plugin_data_pb2 import MeshPluginData
from tensorboard.plugins.pr_curve import metadata as curve_metadata
from tensorboard.util.tensor_util import make_tensor_proto

from rla.metrics import events
from rla.metrics.values import as_array, histogram_of


def add_tensor(event: Any, tag: str, array: Any, plugin: str) -> None:
    _add(event, tag, array, SummaryMetadata(plugin_data={"plugin_name": plugin}))


def _add(event: Any, tag: str, array: Any, metadata: Any) -> None:
    event.summary.value.add(tag=tag, metadata=metadata, tensor=make_tensor_proto(array))


def add_histogram(event: Any, tag: str, values: Any, bins: Any, max_bins: int | None) -> None:
    """`bins` is what `numpy.histogram` takes. "tensorflow" and None stand for rla's usual number."""
    array = as_array(values).ravel()
    if (histogram := histogram_of(array)) is None:
        raise ValueError("it has no finite values")
    is_usual = bins is None or (isinstance(bins, str) and bins == "tensorflow")
    if histogram.min < histogram.max and (max_bins or not is_usual):
        finite = array[numpy.isfinite(array)].astype(float)
        counts, edges = numpy.histogram(finite, histogram.edges if is_usual else bins)
        if max_bins and len(counts) > max_bins:
            counts, edges = numpy.histogram(finite, max_bins)
        histogram = histogram._replace(edges=edges.tolist(), counts=counts.tolist())
    events.add_value(event, tag, histogram)


def add_raw_histogram(event: Any, tag: str, statistics: Mapping[str, Any], limits: Any, counts: Any) -> None:
    if len(limits) != len(counts):
        raise ValueError(f"there are {len(limits)} bucket limits and {len(counts)} counts. Give one of each per bucket")
    numbers = {name: float(number) for name, number in statistics.items()}
    histogram = HistogramProto(bucket_limit=map(float, limits), bucket=map(float, counts), **numbers)
    event.summary.value.add(tag=tag, histo=histogram)


def add_audio(event: Any, tag: str, sound: Any, sample_rate: float) -> None:
    """Samples from -1 to 1, of shape (frames,), or with one or two channels along either axis."""
    samples = numpy.atleast_2d(as_array(sound).squeeze())
    if len(samples) < samples.shape[1]:
        samples = samples.T
    if samples.ndim != 2 or samples.shape[1] not in (1, 2):
        raise ValueError(f"an array of shape {samples.shape} is not one sound with one or two channels")
    frames, channels = samples.shape
    file = io.BytesIO()
    with wave.open(file, "wb") as output:
        output.setparams((channels, 2, round(sample_rate), frames, "NONE", ""))
        output.writeframes((numpy.nan_to_num(samples.astype(float)).clip(-1, 1) * 32767).astype("int16").tobytes())
    audio = event.summary.value.add(tag=tag).audio
    audio.sample_rate, audio.num_channels, audio.length_frames = sample_rate, channels, frames
    audio.encoded_audio_string, audio.content_type = file.getvalue(), "audio/wav"


def add_mesh(event: Any, tag: str, vertices: Any, colors: Any, faces: Any, config: Any) -> None:
    given = {MeshPluginData.VERTEX: vertices, MeshPluginData.FACE: faces, MeshPluginData.COLOR: colors}
    parts = {kind: as_array(part).astype("float32") for kind, part in given.items() if part is not None}
    components = mesh_metadata.get_components_bitmask(list(parts))
    for kind, array in parts.items():
        metadata = mesh_metadata.create_summary_metadata(
            tag, None, kind, components, array.shape, json_config=json.dumps(config or {}, sort_keys=True)
        )
        _add(event, mesh_metadata.get_instance_name(tag, kind), array, metadata)


def precision_and_recall(labels: Any, predictions: Any, thresholds: int, weights: Any) -> list[Any]:
    """At even thresholds from 0 to 1: true and false positives, true and false negatives, precision and recall."""
    is_true, scores = as_array(labels).ravel().astype(float), as_array(predictions).ravel()
    weight = 1.0 if weights is None else as_array([weights]).ravel()
    highest_passed = (scores.clip(0, 1) * (thresholds - 1)).astype(int)

    def passing(share: Any) -> Any:
        return numpy.bincount(highest_passed, share * weight, thresholds)[::-1].cumsum()[::-1]

    def ratio(part: Any, whole: Any) -> Any:
        return numpy.divide(part, whole, out=numpy.zeros(thresholds), where=whole > 0)

    hits, alarms = passing(is_true), passing(1 - is_true)
    return [hits, alarms, alarms[0] - alarms, hits[0] - hits, ratio(hits, hits + alarms), ratio(hits, hits[0])]


def add_pr_curve(event: Any, tag: str, series: Sequence[Any]) -> None:
    """`series` is what `precision_and_recall` gives."""
    table = numpy.array([as_array(each) for each in series], "float32")
    _add(event, tag, table, curve_metadata.create_summary_metadata(tag, "", table.shape[1]))


def add_layout(event: Any, categories: Mapping[str, Mapping[str, Sequence[Any]]]) -> None:
    """By category and title, a chart's kind and its tags."""
    layout = layout_pb2.Layout()
    for name, charts in categories.items():
        category = layout.category.add(title=name)
        for title, (kind, tags) in charts.items():
            chart = category.chart.add(title=title)
            if kind != "Margin":
                chart.multiline.tag.extend(tags)
            elif len(tags) == 3:
                chart.margin.series.add(value=tags[0], lower=tags[1], upper=tags[2])
            else:
                raise ValueError(f"the margin chart {title!r} needs three tags: the value, the lower and the upper")
    events.add_bytes(event, layout_metadata.CONFIG_SUMMARY_TAG, layout_metadata.PLUGIN_NAME, layout.SerializeToString())
