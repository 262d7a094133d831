import decimal
import gc
import math
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla import logger
from rla.metrics import rows
from rla.metrics.values import to_cells
from tests.support import board, csv_rows, json_rows, manifest, steps_in_every_view, warnings_in


def log(**values):
    logger.logkvs(values)
    return logger.dump_tabular()


def test_special_values_are_stored_and_read_back(tester, project):
    loss = (torch.ones(1, requires_grad=True) * 2).sum()
    alive = weakref.ref(loss)
    logger.logkvs({"nan": math.nan, "inf": math.inf, "minus": -math.inf, "none": None, "flag": True, "text": "NaN"})
    logger.logkvs({"zero_d": np.array(1.5), "loss": loss, "big": 2**62 + 1, "half": torch.ones(1).bfloat16()})
    logger.logkv_mean("mean", loss)
    logger.ma_record_tabular("average", loss, 1)
    del loss
    gc.collect()
    assert alive() is None
    logger.dump_tabular()
    (row,) = project.only_run().metrics().to_dict("records")
    assert math.isnan(row.pop("nan")) and row.pop("timestamp") and row["flag"] is True
    assert row == {
        "time-step": 0, "inf": math.inf, "minus": -math.inf, "none": None, "flag": True, "text": "NaN",
        "zero_d": 1.5, "loss": 2.0, "big": 2**62 + 1, "half": 1.0, "mean": 2.0, "average": 2.0,
    }  # fmt: skip
    tester.finish()
    assert json_rows(tester, "metrics.jsonl")[0]["inf"] == json_rows(tester)[0]["inf"] == "Infinity"
    assert manifest(tester)["summary"]["minus"]["min"] == "-Infinity"
    frame = pd.read_csv(tester.log_dir + "progress.csv")
    assert frame["minus"][0] == -math.inf and frame["nan"].isna()[0] and frame["flag"][0]


def test_long_keys_that_differ_in_the_middle_stay_distinct(tester, project, capsys):
    keys = ["a" * 29 + middle + "b" * 30 for middle in "XY"]
    log(**{keys[0]: 1.0, keys[1]: 2.0})
    tester.finish()
    out = capsys.readouterr().out
    for key in keys:
        assert key in out and key in Path(tester.log_dir, "log.txt").read_text()
        assert steps_in_every_view(project.only_run(), key) == [0]


def test_text_is_one_cell_and_stays_text_in_a_spreadsheet(tester, project, capsys):
    texts = ['a,b "c"\r\nd', "=1+1", "+1", "-x", "@x", "\x1b[2J"]
    for text in texts:
        log(**{"=key": text})
    log(late=-1.5)
    assert [row["'=key"] for row in csv_rows(tester)] == [texts[0], "'=1+1", "'+1", "'-x", "'@x", texts[-1], ""]
    assert csv_rows(tester)[-1]["late"] == "-1.5"
    assert list(project.only_run().metrics("=key")["=key"]) == texts
    assert "\x1b" not in capsys.readouterr().out


def test_chinese_text_on_an_ascii_console(project):
    project.script("""
        text = "\\u5956\\u52b1"
        rla.start("task", {"name": text}, name_by="name")
        logger.info(text), logger.warn(text), logger.record(text, text), logger.dump()
    """)
    result = project.run(
        env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": "ascii"}
    )
    assert r"\u5956\u52b1" in result.stdout
    run = project.only_run()
    assert csv_rows(run)[0]["奖励"] == run.params["name"] == "奖励"
    assert "奖励" in (run.log_dir / "log.txt").read_text(encoding="utf-8")


def test_dicts_arrays_and_frames(tester, project):
    array = np.arange(100.0)
    logger.logkvs({"eval": {"a": 1, "deep": {"b": 2}}, "array": array, "frame": pd.DataFrame({"x": [1, 2]})})
    array[:] = 0
    logger.dump_tabular()
    (row,) = project.only_run().metrics().to_dict("records")
    assert (row["eval/a"], row["eval/deep/b"], row["frame"]) == (1, 2, "<DataFrame of 2 rows: x>")
    assert isinstance(row["array"], rla.Histogram) and sum(row["array"].counts) == 100
    assert csv_rows(tester)[0]["array"] == "histogram(n=100 mean=49.5 min=0 max=99)"
    shown = board(tester).Histograms("array")[0].histogram_value
    assert (shown.num, shown.max, shown.sum, sum(shown.bucket)) == (100, 99, 4950, 100)


class Hostile:
    def __getattr__(self, name):
        raise RuntimeError(name)

    def __repr__(self):
        raise RuntimeError


LOOP = {}
LOOP["a"] = LOOP["b"] = LOOP


@pytest.mark.parametrize(
    "value",
    [[], {}, [[1], [2, 3]], ["a"],
     b"\xff", "\udcff\0", 1j, 10**400, 10**5000, 1e300, Hostile, LOOP, decimal.Decimal("1.5"),
     np.array([np.nan, np.inf]), np.array([-1e308, 1e308]), np.ones(3), np.datetime64("2020"), np.longdouble(1),
     [torch.ones(1, requires_grad=True)] * 2, torch.eye(2).to_sparse(), pd.Series([1, 2]), pd.NA, range(3)],
    ids=lambda value: type(value).__name__,
)  # fmt: skip
def test_no_value_breaks_a_row(value, project, capsys):
    with rla.start("task") as run:
        run.log({"odd": Hostile() if value is Hostile else value, "plain": 1.0, (1, 2): 3, "\udcff": 1.0})
    assert steps_in_every_view(project.only_run(), "plain") == [0]
    assert any(key.startswith("odd") for key in csv_rows(run)[0])
    assert warnings_in(capsys.readouterr().err) == []


def test_reserved_keys_lose_nothing(tester, project, capsys):
    assert log(**{"time-step": 7, "timestamp": 1, "$rla": 2}).keys() == {
        "time-step",
        "timestamp",
        "user/timestamp",
        "user/$rla",
    }
    assert project.only_run().metrics()["time-step"][0] == 7
    assert "'user/timestamp'" in capsys.readouterr().err


@given(
    st.dictionaries(
        st.text(),
        st.none()
        | st.booleans()
        | st.integers(-(2**63), 2**63 - 1)
        | st.floats()
        | st.text()
        | st.sampled_from(["NaN", ":null"]),
    )
)
def test_any_row_round_trips(values):
    cells = {"time-step": -1, "timestamp": 1.5}
    for key, value in values.items():
        cells |= to_cells(f"k{key}", value)
    line = rows.encode(cells).line
    assert line.count(b"\n") == 1
    assert repr(rows.decode(line).cells) == repr(cells)


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (np.float16(0.5), 0.5),
        (np.float32(0.1), np.float32(0.1).item()),
        (np.float32("inf"), math.inf),
        (np.longdouble(1.5), 1.5),
        (np.int8(-3), -3),
        (np.uint32(2**32 - 1), 2**32 - 1),
        (np.uint64(2**64 - 1), 2.0**64),
        (np.bool_(True), True),
        (2**63, 2.0**63),
    ],
    ids=repr,
)
def test_a_scalar_is_stored_alike_when_its_type_is_new_and_when_it_is_known(project, value, stored):
    with rla.start("task") as run:
        for _ in range(2):
            run.log({"a": value})
            log(a=value)
    cells = [rows.decode(line).cells["a"] for line in (run.log_dir / "metrics.jsonl").read_bytes().splitlines()]
    assert [(type(cell), cell) for cell in cells] == [(type(stored), stored)] * 4
