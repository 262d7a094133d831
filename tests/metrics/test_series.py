"""`log_series` stores what the same rows through `log` would. Nothing here needs a framework."""

import dataclasses
import io
import json
import os
import re
import tempfile
import tracemalloc
import types
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import psutil
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rla
from rla.errors import ConfigError, UsageError
from rla.metrics import events, recorder, series
from rla.metrics.append_file import AppendFile
from rla.metrics.clock import TimeStepHolder
from rla.metrics.log_folder import LogFolder
from rla.metrics.rows import AFTER_CHECKPOINT
from rla.metrics.series import Series, flatten
from rla.text import notices
from rla.text.redaction import MASK
from tests.support import (
    PASSWORD,
    QUIET,
    board,
    csv_rows,
    history,
    json_rows,
    manifest,
    steps_in_every_view,
    warnings_in,
)


class Losses(NamedTuple):
    actor: Any
    critic: Any


@dataclasses.dataclass
class Metrics:
    losses: Any
    reward: Any
    name: str = dataclasses.field(default="static", metadata={"pytree_node": False})


class Rows(rla.Observer):
    """It also logs, so the order of rows and the step during the call show in the record."""

    def __init__(self):
        self.seen, self.run = [], None

    def on_row(self, row):
        self.seen.append(repr(row))
        if len(self.seen) % 5 == 0:
            self.run.log({"seen": len(self.seen)})


def row_of(values, index):
    if isinstance(values, dict):
        return {key: row_of(value, index) for key, value in values.items()}
    if isinstance(values, Losses):
        return Losses(*(row_of(value, index) for value in values))
    if isinstance(values, Metrics):
        return Metrics(row_of(values.losses, index), row_of(values.reward, index))
    return values[index]


def log_row_by_row(run, values, steps):
    for index, step in enumerate(steps):
        run.log(row_of(values, index), step=step)


def stored_by(log, calls, is_observed=False, config=QUIET):
    """All that the calls leave behind. Each is `(values, steps, what to do first)`."""
    observer, steps_after = Rows(), []
    with (
        mock.patch.object(recorder, "time", types.SimpleNamespace(time=lambda: 1.7e9 + 0.25)),
        rla.start("task", root=tempfile.mkdtemp(dir="."), config=config, observers=[observer] * is_observed) as run,
    ):
        observer.run, folder = run, run._open.folder
        for values, steps, first in calls:
            folder.recorder.mark = {AFTER_CHECKPOINT: 3} if first == "mark" else None
            if first == "release":
                folder.release_files()
            log(run, values, steps)
            steps_after.append(run.step)
        _, bookmarks = folder.bookmark_views()
        rows_written = folder.recorder.rows_written
    (event_file,) = run.log_dir.glob("tb/events/*")
    board = io.BytesIO(event_file.read_bytes())
    for _ in events.opening_events(None, "", 0):
        events.read_framed(board, 1000)
    names = ["metrics.jsonl", "progress.csv", "progress.json", "warn.txt"]
    return {name: (run.log_dir / name).read_bytes() for name in names} | {
        "events": board.read(),
        "summary": json.dumps(manifest(run)["summary"], sort_keys=True),
        "checksums": {label: mark.get("checksum") for label, mark in bookmarks.items()},
        "steps": steps_after,
        "rows": (rows_written, observer.seen),
    }


NUMBER_DTYPES = ["f2", "f4", "f8", ">f4", "g", "i1", "i4", "i8", "u1", "u4", "?"]
KEYS = st.sampled_from(["a", "b", "c", "d", "e/f", "100%b", 'say "x",', "=é\n", "", "k" * 130, 7])
ODD_KEYS = st.sampled_from(["time-step", "timestamp", "$rla", "\udc80"])
STEPS = st.one_of(st.integers(-2, 300), st.integers(-(2**62) + 1, 2**62 - 1))


def numbers(length):
    of_any_dtype = st.sampled_from(NUMBER_DTYPES).flatmap(
        lambda dtype: arrays.arrays("f8" if dtype == "g" else dtype, length).map(lambda array: array.astype(dtype))
    )
    # Every size of number, since formats differ in where they change to an exponent.
    of_all_sizes = st.integers(0, 999).map(
        lambda seed: np.random.default_rng(seed).normal(size=length) * 10.0 ** (np.arange(length) * 7 % 27 - 8)
    )
    return st.one_of(of_any_dtype, of_all_sizes, of_any_dtype.map(np.ndarray.tolist), st.just(range(3, 3 + length)))


def odd_columns(length):
    items = st.one_of(
        st.none(), st.booleans(), st.integers(-(2**70), 2**70), st.floats(), st.text("=a1,\n", max_size=3)
    )
    masks = st.one_of(arrays.arrays("?", length), st.integers(0, length).map(lambda cut: np.arange(length) < cut))
    return st.one_of(
        st.builds(np.ma.MaskedArray, numbers(length), masks),
        st.lists(items, min_size=length, max_size=length),
        st.sampled_from(["u8", "U3", "c8", "m8[s]"]).flatmap(lambda dtype: arrays.arrays(dtype, length)),
    )


@st.composite
def calls(draw):
    length = draw(st.sampled_from([20, 9, 33, 2, 0]))
    keys, columns = KEYS, numbers(length)
    if draw(st.integers(0, 2)) == 2:
        keys, columns = keys | ODD_KEYS, columns | odd_columns(length)
    named = st.one_of(st.builds(Losses, columns, columns), st.builds(Metrics, columns, columns))
    nested = st.one_of(named, st.dictionaries(KEYS, columns, min_size=1, max_size=2))
    values = draw(st.dictionaries(keys, st.one_of(columns, columns, nested), min_size=1, max_size=4) | named)
    counted = st.builds(
        lambda start, by: range(start, start + by * length, by), st.integers(0, 130), st.integers(1, 999)
    )
    steps = draw(st.one_of(counted, counted.map(np.float32), st.lists(STEPS, min_size=length, max_size=length)))
    return values, steps, draw(st.sampled_from([None, "release", "mark"]))


EDGES = [0.0, -0.0, 1e-4, 9.9e-5, 1e-5, 1e15, 1e16, 5e-324, 3.4028235e38, 1e39, np.nan, np.inf, -np.inf]


@settings(max_examples=int(os.environ.get("RLA_SERIES_EXAMPLES", 40)))
@given(st.lists(calls(), min_size=1, max_size=4), st.sampled_from([0, 0, 0, 1]), st.sampled_from([1 << 20, 2000]))
@example([({"a": EDGES, "b": [np.nan] * 13}, range(13), None), ({"b": EDGES[::-1]}, range(13), None)], 0, 1 << 20)
@example([({"a": ["text"], "b": [1]}, [0], None), ({"c": range(9), "a": range(9)}, range(9), None)], 0, 1 << 20)
@example([({"a": np.uint64([2**63 + 1] * 9), "b": np.int64([2**60 + 2**36 + 1] * 9)}, range(9), None)], 0, 1 << 20)
@example([({"b": np.int64([2**60 + 2**36 + 1] * 9)}, [2**n for n in range(0, 62, 7)], None)], 0, 1 << 20)
def test_a_series_stores_what_its_rows_would(calls, is_observed, slab_bytes):
    with mock.patch.object(series, "_SLAB_BYTES", slab_bytes):
        assert stored_by(rla.Run.log_series, calls, is_observed) == stored_by(log_row_by_row, calls, is_observed)


@pytest.mark.parametrize("password", [PASSWORD, "48151623"])
def test_secrets_are_masked_as_in_a_row(password):
    config = QUIET | {"REMOTE_SETTING": {"password": password}}
    secrets = [{f"key {PASSWORD}": range(9)}, {"text": [password] * 9}, {"password": np.full(9, 48151623)}]
    given = [(values, range(9), None) for values in secrets]
    stored = stored_by(rla.Run.log_series, given, config=config)
    assert stored == stored_by(log_row_by_row, given, config=config)
    assert MASK in str(stored) and password not in str(stored)


def test_nested_values_have_the_same_keys_and_masked_ones_are_left_out(project):
    values = Metrics(Losses([1, 2], {"q": [3, 4.5]}), np.ma.MaskedArray([5, 6], [True, False]))
    with rla.start("task", config=QUIET) as run:
        run.log_series(values, [10, 20])
        log_row_by_row(run, values, [10, 20])
        run.log_series({"none": None, "empty": {}}, [30])
        assert run.step == 30
        run.log({"some": np.ma.MaskedArray([1.0, 3.0, 99.0], [False, False, True])})
    *rows, last = [dict(list(row.items())[2:]) for row in json_rows(run)]
    assert rows == 2 * [
        {"losses/actor": 1, "losses/critic/q": 3},
        {"losses/actor": 2, "losses/critic/q": 4.5, "reward": 6},
    ]
    assert last == {"some": "histogram(n=2 mean=2 min=1 max=3)"}


def test_what_does_not_fit_is_named_and_nothing_is_written():
    fine, circle = np.zeros(3), {}
    circle["again"] = circle
    refused = [
        ({"a": fine, "b": {"c": np.zeros(4)}}, range(3), "'b/c' has the shape [4], and steps has the shape [3]. Give"),
        ({"a": np.zeros((3, 2))}, range(3), "'a' has the shape [3, 2], and steps has the shape [3]. Reduce it to [3]"),
        ({"a": fine, "lr": 0.1}, range(3), "'lr' is a single value, and steps has the shape [3]. Repeat it"),
        ({"a": "abc"}, range(3), "'a' is a single value"),
        ({"a": [[1], [2, 3], [4]]}, range(3), "'a' cannot be read as an array. It has items of the shapes [1] and [2]"),
        ({"a/b": fine, "a": {"b": fine}}, range(3), "values['a/b'] and values['a']['b'] would both be stored as 'a/b'"),
        ({"timestamp": fine, "user/timestamp": fine}, range(3), "both be stored as 'user/timestamp'"),
        (circle, range(3), "over 16 levels deep"),
        ([{"a": 1}], range(1), "takes a dict of arrays"),
        ({"a": fine}, 3, "steps has the shape []"),
        ({"a": fine}, [[0, 1, 2]], "steps has the shape [1, 3]"),
        ({"a": fine}, None, "steps holds None"),
        ({"a": fine}, [0, 1, 2.5], "steps holds 2.5"),
        ({"a": fine}, np.array([0, 1, np.nan]), "steps holds nan"),
        ({"a": fine}, np.uint64([0, 1, 2**63]), f"steps holds {2**63}"),
        ({"a": fine}, [0, 1, 2**80], f"steps holds {2**80}"),
        ({"a": fine}, fine > 1, "steps holds False"),
        ({"a": fine}, np.ma.masked_equal([0, 1, 2], 1), "some steps are masked"),
    ]
    with rla.start("task", config=QUIET) as run:
        run.log({"a": 1}, step=7)
        for values, steps, message in refused:
            with pytest.raises(ConfigError, match=f"^run.log_series.*{re.escape(message)}"):
                run.log_series(values, steps)
        assert run.step == 7
    assert len(json_rows(run, "metrics.jsonl")) == 1
    with pytest.raises(UsageError, match="log_series"):
        run.log_series({"a": fine}, range(3))


def test_arrays_of_many_runs_are_shared_out():
    def per_run(values, steps):
        parts = Series.per_run(flatten(values, "call"), steps, 2, "call")
        return [[row for stretch in part.stretches() for row in stretch.rows()] for part in parts]

    values = {"a": [[1, 2, 3], np.ma.masked_equal([4, 5, 6], 5)], "lr": [7, 8, 9]}
    assert per_run(values, [[0, 1, 2], [3, 4, 5]]) == [
        [(0, {"a": 1, "lr": 7}), (1, {"a": 2, "lr": 8}), (2, {"a": 3, "lr": 9})],
        [(3, {"a": 4, "lr": 7}), (4, {"lr": 8}), (5, {"a": 6, "lr": 9})],
    ]
    for shape, steps, message in [
        ((3, 2), range(3), r"'a' has the shape \[3, 2\].*\[2, 3\].*transpose"),
        ((2,), range(2), "as many steps as runs"),
        ((2,), range(3), "Repeat it for each step"),
        ((2, 3, 4), range(3), "Reduce it"),
        ((2, 3), np.zeros((3, 2)), r"steps has the shape \[3, 2\].*Transpose"),
    ]:
        with pytest.raises(ConfigError, match=message):
            per_run({"a": np.zeros(shape)}, steps)


def test_observers_of_many_runs_get_every_row():
    class Steps(rla.Observer):
        def on_row(self, row):
            seen.append(row["time-step"])

    seen = []
    with rla.start_many("task", over={"seed": range(2)}, config=QUIET, observers=[Steps()]) as runs:
        runs.log_series({"a": np.zeros((2, 20))}, range(20))
    assert seen == [*range(20), *range(20)]


def test_a_series_is_not_read_back_from_the_record():
    with (
        mock.patch("rla.metrics.history.decode", side_effect=AssertionError) as decoding,
        rla.start_many("task", over={"seed": [0]}, config=QUIET) as runs,
    ):
        runs.log_series({"a": range(20)}, range(20))
        runs.log_series({"b": range(20)}, range(20))
    assert not decoding.called
    assert len(csv_rows(runs[0])) == 40


def test_a_long_series_takes_little_memory(monkeypatch):
    monkeypatch.setattr(series, "_SLAB_BYTES", 20_000)
    steps = np.arange(20_000)
    values = {"a": steps / 7}
    with rla.start("task", config=QUIET) as run:
        run.log_series({"a": range(9)}, range(9))
        tracemalloc.start()
        run.log_series(values, steps)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert manifest(run)["summary"]["a"]["count"] == 20_009
    assert peak < (run.log_dir / "metrics.jsonl").stat().st_size / 5


def test_a_resume_cuts_series_back_and_a_worker_may_log_them(project):
    project.script("""
        import numpy
        from rla.metrics.views.base import FileView

        run = rla.start("task", resume="auto")
        FileView.rebuild = None  # the bookmarks must do
        run.log_series({"set-up": range(10)}, range(10))
        state = {"total": 0}
        run.track(state=state)
        for chunk in run.steps(4):
            state["total"] += 1
            steps = numpy.arange(10) + 10 * chunk
            run.log_series({"a": steps / state["total"]}, steps)
            if chunk == 1:
                run.checkpoint(wait=True)
                run.log_series({"after the checkpoint": range(10)}, steps)
            if chunk == 2 and not run.resumed_from:
                os.kill(os.getpid(), signal.SIGKILL)
        if not os.fork():
            rla.attach(run.log_dir).log_series({"worker": range(10)}, range(10))
            os._exit(0)
        os.wait()
    """)
    project.run(status=-9)
    assert not warnings_in(project.run().stderr)
    run = project.only_run()
    assert steps_in_every_view(run, "a") == list(range(40))
    assert steps_in_every_view(run, "after the checkpoint") == list(range(10, 20))
    assert steps_in_every_view(run, "set-up") == steps_in_every_view(run, "worker") == list(range(10))
    assert list(history(run)["a"].dropna()) == [step / (step // 10 + 1) for step in range(40)]


def test_series_wait_for_a_full_disk(project, on_small_disk):
    project.script("""
        run = rla.start("task", root="disk/runs")
        for start in range(0, 900, 150):
            if start == 150:
                with open("disk/filler", "wb", buffering=0) as filler:
                    filler.write(bytes(4 << 20))
            if start == 600:
                os.remove("disk/filler")
            run.log_series({"a": range(150)} | ({"late": range(150)} if start > 200 else {}), range(start, start + 150))
            run._open.folder.release_files()
    """)
    (warning,) = warnings_in(on_small_disk().stderr)
    assert "No space left" in warning
    assert steps_in_every_view(project.only_run(), "a") == list(range(900))


@pytest.mark.parametrize(
    ("written", "expected"),
    [(5, b"one\nt\nother\ntwo\nsix\n"), (7, b"one\ntwo\nother\nsix\n"), (4, b"one\nother\ntwo\nsix\n")],
)
def test_lines_of_a_torn_write_do_not_come_twice_after_those_of_another_process(written, expected):
    class FillsUp(io.FileIO):
        def write(self, data):
            if self.tell():
                raise OSError(28, "No space left on device")
            return super().write(data[:written])

    path, warn_once = Path("lines"), notices.WarnOnce(lambda text: None)
    file, other = AppendFile(path, warn_once), AppendFile(path, warn_once)
    file._file = FillsUp(path, "a")
    file.append(b"one\ntwo\nsix\n")
    assert file.count_waiting_lines() == 2
    other.append(b"other\n")
    assert file.drain()
    file.close()
    other.close()
    assert path.read_bytes() == expected


@pytest.fixture
def folder():
    """With one row, and released."""
    Path("log").mkdir()
    folder = LogFolder(Path("log").absolute(), ["csv", "json", "tensorboard", "log"], TimeStepHolder())
    folder.flush()
    folder.recorder.write({"a": 0}, 0)
    folder.text.note("a message")
    folder.release_files()
    yield folder
    folder.close()


def files_of(folder):
    return [*folder.path.glob("progress.*"), *folder.path.glob("tb/events/*")]


def assert_has_steps(folder, steps):
    assert folder.flush()["a"]["count"] == len(steps)
    run = types.SimpleNamespace(log_dir=folder.path)
    assert [row["time-step"] for row in json_rows(run)] == steps
    assert [int(row["time-step"]) for row in csv_rows(run)] == steps
    assert [point.step for point in board(run).Scalars("a")] == steps


def test_a_released_folder_holds_no_file_and_goes_on_without_reading_the_record(folder):
    def open_files():
        return [file.path for file in psutil.Process().open_files() if Path(file.path).is_relative_to(folder.path)]

    with mock.patch("rla.metrics.history.read_chunks", side_effect=AssertionError) as reading:
        for step in (1, 2):
            folder.flush()
            assert len(folder.bookmark_views()[1]) == 4
            assert not open_files()
            folder.recorder.write({"a": step}, step)
            folder.text.note("a message")
            assert len(open_files()) == 5
            folder.release_files()
    assert not reading.called
    with folder.journal.path.open("ab") as record:
        record.write(b'{"time-step":3,"timestamp":1.5,"a":3}\n')
    assert_has_steps(folder, [0, 1, 2, 3])
    assert not open_files()
    assert (folder.path / "log.txt").read_text() == "rla: a message\n" * 3


def replace_by_as_many_bytes(path):
    """The new file may well get the old one's inode."""
    size, later = path.stat().st_size, path.stat().st_mtime + 1
    path.unlink()
    path.write_bytes(b"x" * size)
    os.utime(path, (later, later))


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_text("long" * 999), replace_by_as_many_bytes])
@pytest.mark.parametrize("steps", [[0], [0, 1]])
def test_views_that_changed_while_released_are_rebuilt(folder, harm, steps):
    for path in files_of(folder):
        harm(path)
    for step in steps[1:]:
        folder.recorder.write({"a": step}, step)
    assert_has_steps(folder, steps)


def test_a_record_that_went_while_released_costs_no_view_and_another_is_read_anew(folder, capsys):
    record, views = folder.journal.path, [path.read_bytes() for path in files_of(folder)]
    aside = record.rename("aside")
    folder.recorder.write({"a": 1}, 1)
    folder.flush()
    assert [path.read_bytes() for path in files_of(folder)] == views
    assert "metrics.jsonl" in warnings_in(capsys.readouterr().err)[0]
    record.write_bytes(aside.read_bytes().replace(b'"time-step":0', b'"time-step":5'))
    assert_has_steps(folder, [5, 1])
