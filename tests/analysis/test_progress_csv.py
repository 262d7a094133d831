import csv
import io
import math

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla.errors import StorageError
from tests.analysis.building import OldRun

CLEAN = "y,time-step,z\n0.5,0,\n,,\n-1234.25,1000,2e-05\n"
SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": "y;time-step;z\n0,5;0;\n;;\n-1.234,25;1.000;2,00E-05\n",
    "quoted decimal commas": 'y,time-step,z\n"0,5",0,\n"-1234,25",1000,"0,00002"\n',
    "thousands": 'y,time-step,z\n0.5,0,\n"-1,234.25","1,000",2E-05\n',
    "title": "sep=;\nR\xe9sultats;;;\n\nY?;y ; Time-Step;z;\n;50%;0.0;#N/A;\n;-1234.25;1000;2e-5;\n".encode("cp1252"),
    "being written": CLEAN + "7.5,20",
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_csv_reads_the_same_however_it_was_saved(saved, capsys):
    expected = pd.DataFrame({"time-step": [0, 1000], "y": [0.5, -1234.25], "z": [math.nan, 2e-5]})
    pd.testing.assert_frame_equal(OldRun(saved).stored.metrics(), expected)
    assert rla.runs("runs").curves("y")[["x", "center"]].values.tolist() == [[0, 0.5], [1000, -1234.25]]
    assert not capsys.readouterr().err


@pytest.mark.parametrize("saved", [None, "", "\n\n", ",,\n", "time-step,y\n,\n"])
def test_a_run_without_rows_is_still_a_run(saved):
    run = OldRun(saved).stored
    assert (list(run.metrics()), len(run.metrics()), run.step, run.summary) == (["time-step"], 0, 0, {})


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("time-step;y\n0;1,234\n", "line 2: '1,234' could be 1234 or 1.234"),
        ("time-step;y\n0;0,5\n1;0,25\n2;0.5\n", "line 4: '0.5' does not use ','"),
        ("time-step,y,y\n0,1,2\n", "two columns are called 'y'"),
        ("step,y\n0,1\n", "no 'time-step' column"),
    ],
)
def test_an_ambiguous_csv_names_the_cause(saved, cause):
    with pytest.raises(StorageError, match=cause):
        OldRun(saved).stored.metrics()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        *((f"{step},3", "no number under") for step in ("Total", "", "nan", "inf", "1e300")),
        ("1,2,3", "more cells"),
        ("1,2 s", "mixes"),
    ],
)
def test_a_row_that_is_no_measurement_is_reported(row, cause, capsys):
    OldRun(f"time-step,y\n0,1\n{row}\n")
    assert rla.runs("runs").curves("y")["center"].tolist() == [1]
    assert "line 3: " in (err := capsys.readouterr().err) and cause in err


@given(
    st.lists(
        st.tuples(*[st.none() | st.floats(-1e100, 1e100) | st.sampled_from([math.nan, -math.inf])] * 2), max_size=20
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_the_fast_and_the_full_reader_return_what_was_written(rows, delimiter, newline, quoting):
    rows = [(0.5, 0.5), *rows]
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=newline, quoting=quoting)
    writer.writerows([("a", "time-step", "y"), *((a, step, y) for step, (a, y) in enumerate(rows))])
    frame = OldRun(text.getvalue()).stored.metrics("y")
    finite = [[step, y] for step, (_, y) in enumerate(rows) if y is not None and math.isfinite(y)]
    assert frame[frame["y"].map(math.isfinite)].values.tolist() == finite
    assert rla.runs("runs").curves("y")[["x", "center"]].values.tolist() == finite
