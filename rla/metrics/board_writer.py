"""`tester.writer`: data for TensorBoard alone, with the call names of torch's SummaryWriter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rla.metrics import attachments
from rla.metrics.recorder import Recorder
from rla.metrics.values import as_array, clean_text, histogram_of, to_value


class BoardWriter:
    """`global_step` is the current step by default. A value that cannot be shown costs one warning."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def add_scalar(self, tag: str, scalar_value: Any, global_step: Any = None, walltime: float | None = None) -> None:
        self._add_value(tag, lambda: to_value(scalar_value), global_step, walltime)

    def add_text(self, tag: str, text_string: Any, global_step: Any = None, walltime: float | None = None) -> None:
        self._add_value(tag, lambda: to_value(str(text_string), tag), global_step, walltime)

    def add_histogram(
        self, tag: str, values: Any, global_step: Any = None, bins: Any = None, walltime: float | None = None
    ) -> None:
        """`bins` is accepted and has no effect: TensorBoard draws its own."""
        self._add_value(tag, lambda: histogram_of(as_array(values).ravel()), global_step, walltime)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str | None = None,
    ) -> None:
        """`dataformats` is "HW", "HWC" or "CHW"; by default it follows from the shape."""
        from rla.metrics import events

        self._add(
            tag,
            lambda event: events.add_image(event, clean_text(str(tag)), img_tensor, dataformats),
            global_step,
            walltime,
        )

    def add_summary(self, summary: Any, global_step: Any = None, walltime: float | None = None) -> None:
        """A TensorFlow Summary, serialised or not."""
        from rla.metrics import events

        self._add("a summary", lambda event: event.MergeFrom(events.summary_event(summary)), global_step, walltime)

    def add_graph(self, graph: Any) -> None:
        """A TensorFlow graph or GraphDef, or a session."""

        def fill(event: Any) -> None:
            source = getattr(graph, "graph", graph)
            event.graph_def = (source.as_graph_def() if hasattr(source, "as_graph_def") else source).SerializeToString()

        self._add("the graph", fill, None, None)

    def flush(self) -> None:
        """Each call above writes at once, so this matters only after a write failed."""
        if journal := self._recorder.journal:
            with self._recorder.lock:
                journal.catch_up(thorough=True)

    def close(self) -> None:
        """The files stay open until the run ends."""
        self.flush()

    def _add_value(self, tag: str, value: Callable[[], Any], step: Any, walltime: float | None) -> None:
        from rla.metrics import events

        self._add(tag, lambda event: events.add_value(event, clean_text(str(tag)), value()), step, walltime)

    def _add(self, label: str, fill: Callable[[Any], object], step: Any, walltime: float | None) -> None:
        from rla.metrics import events

        if not (journal := self._recorder.journal):
            return
        event = events.Event()
        try:
            fill(event)
        except Exception as error:
            self._recorder.text.trouble.once(("writer", str(label)), f"TensorBoard cannot show {label}: {error}.")
            return
        self._recorder.write_meta(attachments.store(journal.path.parent, event.SerializeToString()), step, walltime)


def record_summary_scalars(recorder: Recorder, summary: Any, name: str) -> None:
    """Records the scalars of a TensorFlow Summary as `<name>/<tag>`."""
    from rla.metrics import events

    try:
        scalars = events.scalars_of(events.summary_event(summary))
    except Exception as error:
        recorder.text.trouble.once(("summary", name), f"expected a serialised TensorFlow summary ({error}).")
        return
    for tag, value in scalars.items():
        recorder.record(f"{name}/{tag}" if name else tag, value)
