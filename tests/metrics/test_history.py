import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rla.metrics import history, rows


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
