"""The quick ways to a curve give what the plain ones give."""

import json
import math
import random

import numpy as np
import pytest

import rla
from rla.analysis.aggregating import estimators
from rla.metrics import rows
from rla.stored.reading import columns, scanning, sources
from tests.analysis.building import logged

NAMES = ["y", "a/y", "yy", "x y", "loss", "boss", "y:", "timestamps"]
NUMBERS = [0, -0.0, 7, -3, 2**63, 0.1, 1e22, 5e-324, -1.7976931348623157e308, -1.2345678901234567e-100, True]


def record_of(draw, count, share):
    lines = []
    for index in range(count):
        names = [name for name in draw.sample(NAMES, len(NAMES)) if draw.random() < share]
        cells = {name: draw.choice([draw.gauss(0, 1), draw.choice(NUMBERS)]) for name in names}
        step = index * draw.choice([1, -1, 10**11])
        lines.append(rows.encode({"time-step": step, "timestamp": 1.8e9 + index, **cells}).line)
    return lines


def parsed(lines, keys):
    found = [row.cells for row in map(rows.decode, b"".join(lines).split(b"\n")) if row]
    return [[float(cells.get(key, math.nan)) for cells in found] for key in keys]


@pytest.mark.parametrize("seed", range(30))
def test_a_scanned_record_gives_what_a_parser_gives(seed):
    draw = random.Random(seed)
    lines = record_of(draw, draw.choice([1, 2, 200]), draw.choice([0.05, 0.5, 1]))
    keys = ("time-step", *draw.sample([*NAMES, "timestamp", "never logged"], 2))
    np.testing.assert_array_equal(scanning.scan_record(b"".join(lines), keys), parsed(lines, keys))


START = b'{"time-step":5,"timestamp":1.0,'
ODD_LINES = {
    "torn": START + b'"y":0.12\n',
    "torn, then whole": START + b'"y":0.12{"time-step":6,"timestamp":1.0,"y":4}\n',
    "torn before the key, then whole": START + b'"a{"time-step":6,"timestamp":1.0,"y":4}\n',
    "the rest of a torn one": b'b":1,"y":4}\n',
    "zeros from one row into a later one": START + b'"a":1' + bytes(100) + b',"y":4}\n',
    "blank": b"\n",
    "carriage return": START + b'"y":4}\r\n',
    "spaces": START + b' "y" : 4}\n',
    "the key twice": START + b'"y":3,"y":4}\n',
    "the key as a value": START + b'"a":"y","b":["x","y"]}\n',
    "the key within a value": START + rb'"a":"x,\"y\":3"}' + b"\n",
    "the key within another": START + rb'"a,\"y":3}' + b"\n",
    "the key escaped": START + rb'"\u0079":4}' + b"\n",
    "the key nested": START + b'"$rla":{"a":1,"y":3}}\n',
    "text that ends in a comma": START + b'"a":"x,","y":4}\n',
    "a long number": START + b'"y":0.' + b"0" * 50 + b"4}\n",
    "a long step": b'{"time-step":1234567890123456789,"timestamp":1.0,"y":4}\n',
    "a step that is no integer": b'{"time-step":5.5,"timestamp":1.0,"y":4}\n',
    "the step last": b'{"y":4,"timestamp":1.0,"time-step":5}\n',
    "no number": START + b'"y":}\n',
}


@pytest.fixture(scope="module")
def plain_lines():
    lines = record_of(random.Random(0), 600, 0.8)
    assert len(b"".join(lines)) > columns._MIN_SCANNED_BYTES
    return lines


@pytest.mark.parametrize("odd", ODD_LINES.values(), ids=ODD_LINES)
def test_an_odd_line_among_plain_ones_is_read_as_a_parser_reads_it(odd, plain_lines, tmp_path):
    record, keys = tmp_path / "metrics.jsonl", ("time-step", "y")
    for place in (0, 300, 600):
        lines = [*plain_lines[:place], odd, *plain_lines[place:]]
        record.write_bytes(b"".join(lines))
        np.testing.assert_array_equal(columns.read_columns(record, keys), parsed(lines, keys))


@pytest.mark.parametrize("value", ["NaN", "-Infinity", "diverged", "1,5}", [1, 2]], ids=str)
def test_what_cannot_be_drawn_is_told_from_what_is_absent(value, plain_lines, tmp_path):
    record = tmp_path / "metrics.jsonl"
    record.write_bytes(b"".join(plain_lines) + START + b'"z":%b}\n' % json.dumps(value).encode())
    assert columns.read_columns(record, ("time-step", "z"))[1, -1] == math.inf
    assert np.isnan(columns.read_columns(record, ("time-step", "z"))[1, :-1]).all()


@pytest.mark.parametrize("count", [3000, 30_000])
def test_a_long_run_gives_the_curve_that_was_logged(count):
    values = np.random.default_rng(0).normal(size=count).tolist()
    logged(enumerate(values), views=())
    assert rla.runs("runs").curves("y")["center"].tolist() == values


@pytest.mark.parametrize("seed", range(10))
def test_a_scanned_csv_gives_what_a_parser_gives(seed, tmp_path):
    draw = random.Random(seed)
    cells = draw.sample(["", "nan", "inf", "-inf", "1e-05", "1e+22", "-0.25", "3", repr(draw.random())], seed or 1)
    body = "".join(f"{draw.choice(cells)},{step},{draw.choice(cells)}\n" for step in range(50))
    (table := tmp_path / "progress.csv").write_text(f"a,time-step,y\n{body}")
    by_step = {cells["time-step"]: cells for cells in sources.read_rows(table)}
    for place, key in ((0, "a"), (2, "y")):
        values = [by_step.get(step, {}).get(key) for step in range(50)]
        expected = [math.nan if value is None else value if math.isfinite(value) else math.inf for value in values]
        np.testing.assert_array_equal(scanning.scan_csv(body.encode(), 3, [1, place]), [range(50), expected])


def band_by_hand(values, reduce, confidence, seed):
    draws = np.random.default_rng(seed).integers(len(values), size=(1000, len(values)), dtype="int32")
    return np.quantile(reduce(np.sort(values)[draws], axis=1), [(1 - confidence) / 2, (1 + confidence) / 2])


@pytest.mark.parametrize(("scale", "level"), [(1, 0), (1, 1e6), (1e-60, 0), (1e60, 0)])
@pytest.mark.parametrize(("size", "error"), [(5, 1e-9), (300, 1e-6)])
def test_a_band_is_the_plain_bootstrap_whatever_was_asked_before(size, error, scale, level):
    samples = level + scale * np.random.default_rng(0).normal(size=(2, size))
    for stat, reduce, confidence, seed, change in [
        ("mean", np.mean, 0.95, 0, 0),
        ("mean", np.mean, 0.95, 0, 0),
        ("median", np.median, 0.95, 0, 0),
        ("mean", np.mean, 0.8, 0, 0),
        ("mean", np.mean, 0.95, 1, 0),
        ("mean", np.mean, 0.95, 0, 9),
    ]:
        samples[1, 0] += change * scale
        result, _ = estimators.aggregate(samples.copy(), stat, "ci", confidence, seed)
        expected = [band_by_hand(values, reduce, confidence, seed) for values in samples]
        np.testing.assert_allclose(result[1:].T, expected, rtol=0, atol=error * scale)
        result[:] = 0
