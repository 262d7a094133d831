"""`run.summary_writer()`, with the methods of torch's and tensorboardX's SummaryWriter.

Scalars become the run's metrics. All else is for TensorBoard alone.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rla.metrics import attachments, board, history
from rla.metrics.clock import STEP_LIMIT, as_step
from rla.metrics.recorder import Recorder
from rla.metrics.rows import STEP, TIMESTAMP
from rla.metrics.values import as_array, as_number, clean_key, to_value

#: Marks the lines of `add_scalars`, which `export_scalars_to_json` collects.
_GROUP = "scalar_group"
#: For a scalar that comes with an event of its own.
_HAS_EVENT = ("tensorboard",)


class BoardWriter:
    """`global_step` is the current step by default. A value that cannot be shown costs one warning.

    Only `add_graph` of a torch module imports torch.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._default_step: Any = None
        self._default_walltime: float | None = None

    def __enter__(self) -> BoardWriter:
        return self

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> None:
        self.close()

    def get_logdir(self) -> str | None:
        """The folder of the event file."""
        journal = self._recorder.journal
        return os.path.join(journal.path.parent, "tb", "events") if journal else None

    log_dir = logdir = property(get_logdir)

    @contextlib.contextmanager
    def use_metadata(self, *, global_step: Any = None, walltime: float | None = None) -> Iterator[BoardWriter]:
        """Defaults for this writer's calls within the block."""
        outer = self._default_step, self._default_walltime
        self._default_step, self._default_walltime = global_step, walltime
        try:
            yield self
        finally:
            self._default_step, self._default_walltime = outer

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
        *,
        display_name: str = "",
        summary_description: str = "",
    ) -> None:
        value = scalar_value if type(scalar_value) is float else to_value(scalar_value, str(tag))
        number = value if type(value) is float else as_number(value)
        if number is not None:
            has_event = new_style is True or display_name or summary_description
            self._join({str(tag): number}, global_step, walltime, _HAS_EVENT if has_event else ())
            if not has_event:
                return
        with self._adding(tag, global_step, walltime) as event:
            if number is None:
                _events().add_value(event, clean_key(tag), value)
            elif new_style is True:
                array = as_array([number]).astype("float64" if double_precision else "float32")
                board.tensors.add_tensor(event, clean_key(tag), array.reshape(()), "scalars")
            else:
                _events().add_value(event, clean_key(tag), number)
            if display_name or summary_description:
                metadata = event.summary.value[0].metadata
                metadata.display_name = clean_key(display_name)
                metadata.summary_description = clean_key(summary_description)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Mapping[Any, Any], global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Each under the tag `<main_tag>/<key>`."""
        with self._adding(main_tag, global_step, walltime, **{_GROUP: True}) as event:
            numbers = self._numbers(tag_scalar_dict, f"{main_tag}/")
            self._join(numbers, global_step, walltime, _HAS_EVENT)
            for tag, number in numbers.items():
                _events().add_value(event, tag, number)

    def add_hparams(
        self,
        hparam_dict: Any,
        metric_dict: Mapping[Any, Any] | None,
        hparam_domain_discrete: Any = None,
        run_name: str | None = None,
        global_step: Any = None,
        *,
        name: str | None = None,
    ) -> None:
        """Another row of the HParams table. TensorBoard works the domains out from all runs."""
        if isinstance(hparam_domain_discrete, str) or not isinstance(run_name, str | None):
            name, global_step, run_name = hparam_domain_discrete, _first(run_name, global_step), None  # as tensorboardX
        with self._adding("the hyper-parameters", global_step) as event:
            scores = self._numbers(metric_dict or {})
            self._join(scores, global_step, None, _HAS_EVENT)
            board.bundles.add_session(event, run_name or name, hparam_dict or {}, scores, self._step(global_step))

    def add_tensor(self, tag: str, tensor: Any, global_step: Any = None, walltime: float | None = None) -> None:
        with self._adding(tag, global_step, walltime) as event:
            board.tensors.add_tensor(event, clean_key(tag), as_array(tensor), "tensor")

    def add_text(self, tag: str, text_string: Any, global_step: Any = None, walltime: float | None = None) -> None:
        with self._adding(tag, global_step, walltime) as event:
            _events().add_value(event, clean_key(tag), to_value(str(text_string), str(tag)))

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        with self._adding(tag, global_step, walltime) as event:
            board.tensors.add_histogram(event, clean_key(tag), values, bins, max_bins)

    def add_histogram_raw(
        self,
        tag: str,
        min: Any,
        max: Any,
        num: Any,
        sum: Any,
        sum_squares: Any,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        with self._adding(tag, global_step, walltime) as event:
            statistics = {"min": min, "max": max, "num": num, "sum": sum, "sum_squares": sum_squares}
            board.tensors.add_raw_histogram(event, clean_key(tag), statistics, bucket_limits, bucket_counts)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str | None = "CHW",
    ) -> None:
        """If the shape cannot be "CHW", the layout follows from it."""
        with self._adding(tag, global_step, walltime) as event:
            board.images.add_picture(event, clean_key(tag), board.images.picture_of(img_tensor, dataformats))

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Side by side, eight to a row."""
        if isinstance(img_tensor, list) and dataformats in ("CHW", "HWC"):
            dataformats = "N" + dataformats  # tensorboardX names the layout of the list's items
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        rescale: Any = 1,
        dataformats: Any = "CHW",
        labels: Any = None,
    ) -> None:
        if isinstance(rescale, str):  # in tensorboardX's order
            rescale, dataformats, labels = 1, rescale, labels if dataformats == "CHW" else dataformats
        with self._adding(tag, global_step, walltime) as event:
            picture = board.images.picture_of(img_tensor, dataformats)
            boxed = board.images.with_boxes(picture, box_tensor, labels, rescale)
            board.images.add_picture(event, clean_key(tag), boxed)

    def add_figure(
        self, tag: str, figure: Any, global_step: Any = None, close: bool = True, walltime: float | None = None
    ) -> None:
        """A matplotlib figure, or a list of them."""
        with self._adding(tag, global_step, walltime) as event:
            board.images.add_picture(event, clean_key(tag), board.images.picture_of_figures(figure, close))

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Any = None,
        fps: float = 4,
        walltime: float | None = None,
        dataformats: str = "NTCHW",
    ) -> None:
        with self._adding(tag, global_step, walltime) as event:
            board.images.add_videos(event, clean_key(tag), vid_tensor, fps, dataformats)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Any = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        with self._adding(tag, global_step, walltime) as event:
            board.tensors.add_audio(event, clean_key(tag), snd_tensor, sample_rate)

    def add_summary(self, summary: Any, global_step: Any = None, walltime: float | None = None) -> None:
        """A TensorFlow Summary, serialised or not."""
        with self._adding("a summary", global_step, walltime) as event:
            event.MergeFrom(_events().summary_event(summary))
            self._join(_events().scalars_of(event), global_step, walltime, _HAS_EVENT)

    def add_graph(
        self,
        model: Any = None,
        input_to_model: Any = None,
        verbose: bool = False,
        use_strict_trace: bool = True,
        *,
        graph: Any = None,
    ) -> None:
        """A torch module with an input to trace it on, or a TensorFlow graph, GraphDef or session."""
        with self._adding("the graph") as event:
            if hasattr(model, "named_modules"):
                event.graph_def = board.graphs.of_torch(model, input_to_model, verbose, use_strict_trace)
            else:
                event.graph_def = board.graphs.of_tensorflow(_first(model, graph))

    def add_onnx_graph(self, prototxt: Any = None, *, onnx_model_file: Any = None) -> None:
        """A model's file. Needs the package `onnx`."""
        with self._adding("the ONNX graph") as event:
            event.graph_def = board.graphs.of_onnx(_first(prototxt, onnx_model_file))

    def add_openvino_graph(self, xmlname: Any) -> None:
        with self._adding("the OpenVINO graph") as event:
            event.graph_def = board.graphs.of_openvino(xmlname)

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Any = None,
        tag: str = "default",
        metadata_header: Any = None,
    ) -> None:
        with self._adding(f"the embedding {tag}", global_step) as event:
            name = f"{clean_key(tag)}:{self._step(global_step):05}"
            board.bundles.add_embedding(event, name, mat, metadata, metadata_header, label_img)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        with self._adding(tag, global_step, walltime) as event:
            series = board.tensors.precision_and_recall(labels, predictions, num_thresholds, weights)
            board.tensors.add_pr_curve(event, clean_key(tag), series)

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """The counts show the number of thresholds, and are already weighted."""
        with self._adding(tag, global_step, walltime) as event:
            counts = [true_positive_counts, false_positive_counts, true_negative_counts, false_negative_counts]
            board.tensors.add_pr_curve(event, clean_key(tag), [*counts, precision, recall])

    def add_custom_scalars(self, layout: Mapping[str, Mapping[str, Sequence[Any]]]) -> None:
        with self._adding("the layout of custom scalars") as event:
            board.tensors.add_layout(event, layout)

    def add_custom_scalars_multilinechart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        self.add_custom_scalars({str(category): {str(title): ["Multiline", tags]}})

    def add_custom_scalars_marginchart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        self.add_custom_scalars({str(category): {str(title): ["Margin", tags]}})

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Any = None,
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        with self._adding(tag, global_step, walltime) as event:
            board.tensors.add_mesh(event, clean_key(tag), vertices, colors, faces, config_dict)

    def export_scalars_to_json(self, path: Any) -> None:
        """All that `add_scalars` gave the run, as `{"<logdir>/<tag>": [[walltime, step, value], ...]}`."""
        if not (journal := self._recorder.journal):
            return
        try:
            found: dict[str, list[list[float]]] = {}
            for row in history.current_rows(journal.path):
                if row.meta and _GROUP in row.meta:
                    event = _events().Event.FromString(attachments.load(journal.path.parent, row.meta))
                    for tag, value in _events().scalars_of(event).items():
                        point = [row.cells[TIMESTAMP], row.cells[STEP], value]
                        found.setdefault(f"{self.get_logdir()}/{tag}", []).append(point)
            with open(path, "w", encoding="utf-8") as file:
                json.dump(found, file)
        except Exception as error:
            self._recorder.text.warn_once("export", f"the scalars are not exported to {path}: {error}.")

    def flush(self) -> None:
        """Completes the step's row, so that TensorBoard and the CSV show it. No value waits for this to be safe."""
        self._recorder.write_open_rows()
        if journal := self._recorder.journal:
            with self._recorder.lock:
                journal.catch_up(thorough=True)

    def close(self) -> None:
        """The files stay open until the run ends."""
        self.flush()

    def _join(self, numbers: dict[str, float], step: Any, walltime: Any, exclude: tuple[str, ...]) -> None:
        if type(step) is not int or abs(step) >= STEP_LIMIT:
            step = self._step(step)
        if numbers:
            self._recorder.join(numbers, step, self._default_walltime if walltime is None else walltime, exclude)

    def _adding(self, label: Any, step: Any = None, walltime: float | None = None, **marks: Any) -> _Adding:
        if walltime is None:
            walltime = self._default_walltime
        return _Adding(self._recorder, label, self._step(step), walltime, marks)

    def _step(self, step: Any) -> int:
        now = self._recorder.clock.time
        if step is None:
            step = self._default_step
        return now if step is None else as_step(step, now)

    def _numbers(self, values: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
        """By tag. One that is no number does not cost the others."""
        numbers = {}
        for key, value in values.items():
            tag = clean_key(f"{prefix}{key}")
            if (number := as_number(to_value(value))) is None:
                _cannot_show(self._recorder, tag, f"a {type(value).__name__} is not a number")
            else:
                numbers[tag] = number
        return numbers


class _Adding:
    """Gives its block an event to fill, and records that. An error in the block becomes a warning."""

    def __init__(
        self, recorder: Recorder, label: Any, step: int, walltime: float | None, marks: dict[str, Any]
    ) -> None:
        self._recorder, self._label, self._marks = recorder, label, marks
        self._step, self._walltime = step, walltime
        self._event: Any = None

    def __enter__(self) -> Any:
        try:
            self._event = _events().Event()
        except Exception as error:  # a protobuf that does not suit tensorboard raises all sorts
            _cannot_show(self._recorder, self._label, error)
        return self._event

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None and (journal := self._recorder.journal):
            try:
                meta = attachments.store(journal.path.parent, self._event.SerializeToString())
            except Exception as failure:
                error = failure
            else:
                self._recorder.write_meta(meta | self._marks, self._step, self._walltime)
        if not isinstance(error, Exception):
            return False
        _cannot_show(self._recorder, self._label, error)
        return True


@functools.cache
def _events() -> Any:
    """On first use, as it loads protobuf."""
    from rla.metrics import events

    return events


def _cannot_show(recorder: Recorder, label: Any, cause: object) -> None:
    heading = f"TensorBoard cannot show {label!s:.200}"
    recorder.text.warn_once(heading, f"{heading}: {str(cause).rstrip('.') or repr(cause)}.")


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def record_summary_scalars(recorder: Recorder, summary: Any, name: str) -> None:
    """Records the scalars of a TensorFlow Summary as `<name>/<tag>`."""
    from rla.metrics import events

    try:
        scalars = events.scalars_of(events.summary_event(summary))
    except Exception as error:
        recorder.text.warn_once(("summary", name), f"expected a serialised TensorFlow summary ({error}).")
        return
    for tag, value in scalars.items():
        recorder.record(f"{name}/{tag}" if name else tag, value)
