import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla.metrics import history, rows
from tests.support import QUIET, steps_in_every_view


def line(step, meta=None):
    return rows.encode({"time-step": step, "timestamp": 0.0} | ({} if meta else {"a": 1}), meta).line


def steps(data):
    Path("record").write_bytes(data)
    return [row.cells["time-step"] for row in history.current_rows(Path("record"))]


@given(st.lists(st.none() | st.floats(0, 1)))
def test_a_marker_restores_the_history_as_of_any_earlier_line(actions):
    data, as_of_line = b"", [[]]
    for number, action in enumerate(actions):
        if action is None:
            data += line(number)
            as_of_line.append([*as_of_line[-1], number])
        else:
            target = int(action * number)
            data += line(0, {rows.RESUME_AFTER: target})
            as_of_line.append(as_of_line[target])
    assert steps(data) == as_of_line[-1]


RECORD = line(0) + line(1) + line(2) + line(0, {rows.RESUME_AFTER: 2}) + line(3)


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + RECORD,
        RECORD.replace(b"\n", b"\r\n"),
        RECORD.replace(b"\n", b"\n\n"),
        RECORD.rstrip(),
        RECORD + line(4)[:-5],
        RECORD.replace(line(3), line(9)[:20] + line(3)),
        b"".join(json.dumps(json.loads(row), sort_keys=True).encode() + b"\n" for row in RECORD.splitlines()),
    ],
)
def test_a_resaved_or_torn_record_reads_the_same(saved):
    assert steps(saved) == [0, 1, 3]


@given(st.lists(st.binary() | st.sampled_from([b'{"time-step":', b"[" * 2000, b'{"time-step":1}', b"null", b"\0" * 9])))
def test_garbage_lines_hide_no_row(garbage):
    assert steps(line(0) + b"\n".join(garbage) + b"\n" + line(1)) == [0, 1]


@pytest.mark.parametrize(
    "damage",
    [
        {"time-step": 2**63},
        {"$rla": {"exclude": {"a": None}}},
        {"a": {"histogram": dict.fromkeys(("size", "min", "max", "mean", "std", "edges", "counts"), "x")}},
    ],
    ids=["step", "exclude", "histogram"],
)
def test_a_line_with_impossible_values_does_not_stop_the_views_being_rebuilt(project, damage):
    with rla.start("task", config=QUIET) as run:
        run.log({"b": 1.0})
    with (run.log_dir / "metrics.jsonl").open("a") as record:
        record.write(json.dumps({"time-step": 0, "timestamp": 0, "a": 2.0} | damage) + "\n")
        record.write(json.dumps({"time-step": 1, "timestamp": 0, "b": 3.0}) + "\n")
    project.run("rla", "repair", "--yes", program="-m")
    assert steps_in_every_view(project.only_run(), "b") == [0, 1]
