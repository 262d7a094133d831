"""Live runs are read in pieces, and long ones are downsampled."""

import numpy
import orjson
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla.analysis import live
from rla.analysis.live import GrowingColumns, GrowingSummary, LiveCatalog, LiveSeries
from rla.stored.reading.columns import read_columns
from rla.stored.reading.summary import summarise
from rla.viewer.downsample import keeping_spikes
from tests.analysis.building import logged
from tests.support import QUIET, wait_for_line

KEYS = ("time-step", "y")
_LINES = st.one_of(
    st.builds(lambda step, y: {"time-step": step, "y": y}, st.integers(0, 9), st.sampled_from([1.5, 2, "NaN", "a"])),
    st.builds(lambda line: {"time-step": 0, "$rla": {"resume_after_line": line}}, st.integers(0, 3)),
)


@given(st.lists(_LINES, max_size=12), st.lists(st.integers(1, 90), max_size=15))
def test_reading_in_pieces_equals_reading_at_once(tmp_path, rows, sizes):
    data = b"".join(orjson.dumps({"time-step": 0, "timestamp": 1.0} | row) + b"\n" for row in rows)
    record, whole = tmp_path / "metrics.jsonl", tmp_path / "project/metrics.jsonl"
    columns, summary = GrowingColumns(record, KEYS), GrowingSummary(record)
    for end in [*numpy.cumsum(sizes), len(data) + sum(sizes)]:
        record.write_bytes(data[:end])
        whole.write_bytes(data[: data[:end].rfind(b"\n") + 1])
        numpy.testing.assert_array_equal(columns.read(), read_columns(whole, KEYS))
        assert summary.read() == summarise(whole)


def test_a_record_that_is_written_anew_is_read_anew(tmp_path):
    columns = GrowingColumns(record := tmp_path / "metrics.jsonl", KEYS)
    for values in ([1], [2, 3], [4]):
        record.write_text("".join(f'{{"time-step":0,"timestamp":1,"y":{y}}}\n' for y in values))
        assert columns.read()[1].tolist() == values


def test_only_the_new_rows_of_a_live_run_are_read(project, monkeypatch):
    finished = logged({0: 1})
    with rla.start("task", config=QUIET) as run:
        for step in range(100):
            run.log({"y": step}, step)
        catalog, series = LiveCatalog(project.root), LiveSeries()
        assert catalog.refresh()
        first = catalog.runs[0]
        assert first.record_date == finished.record_date and series.read(catalog.runs[1], "y", "time-step").size == 200
        monkeypatch.setattr(live, "read_columns", None)
        monkeypatch.setattr(live.history, "current_rows", None)
        run.log({"y": -1}, 100)
        assert catalog.refresh() and catalog.runs[0] is first
        assert series.read(catalog.runs[1], "y", "time-step")[1].tolist() == [*range(100), -1]
        assert catalog.runs[1].summary["y"] == {"count": 101, "last": -1, "step": 100, "min": -1, "max": 99}
        monkeypatch.undo()


def test_a_killed_run_turns_crashed_though_no_file_changes(project):
    process = project.script("rla.start('task'); print('started', flush=True); time.sleep(300)").spawn()
    wait_for_line(process, "started")
    catalog = LiveCatalog(project.root)
    assert catalog.refresh() and catalog.runs[0].status == "running"
    process.kill(), process.wait()
    assert catalog.refresh() and catalog.runs[0].status == "crashed"
    assert not catalog.refresh()


@given(st.integers(1, 3000), st.integers(4, 200), st.integers(0, 100))
def test_downsampling_keeps_both_ends_and_both_extremes(size, most, seed):
    ys = numpy.random.default_rng(seed).normal(size=size)
    kept = keeping_spikes(ys, most)
    assert len(kept) <= most and {0, size - 1, ys.argmax(), ys.argmin()} <= set(kept)
