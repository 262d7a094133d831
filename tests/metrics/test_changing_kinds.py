import json
import math
import random

import numpy as np
import pytest
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.context import RequestContext

import rla
from rla import logger
from rla.metrics.values import as_number
from rla.stored import cache
from rla.viewer import charts, overview
from rla.viewer.site import Site
from rla.viewer.view import View
from tests.support import QUIET, board, edit_manifest, manifest, warnings_in

MIXED = [[3.0], [1.0, 2.0], "0.250", np.array([4, 8]), " -1e-2", 7, [], None, "12"]
POINTS = [(0, 3), (1, 1.5), (2, 0.25), (3, 6), (4, -0.01), (5, 7), (8, 12)]


def logged(values):
    with rla.start("task", config=QUIET) as run:
        for value in values:
            run.log({"y": value})
    return run


def curve():
    frame = rla.runs("runs").curves("y")
    return list(zip(frame["x"], frame["center"], strict=True))


def served(run):
    """By plugin and tag, what TensorBoard's server would send. It fails on a value that does not suit its tag."""
    folder = str(run.log_dir / "tb/events")
    runs = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(folder).Reload()
    provider = data_provider.MultiplexerDataProvider(runs, folder)

    def read(method, plugin):
        return method(RequestContext(), experiment_id="", plugin_name=plugin, downsample=100).get(".", {})

    scalars, histograms = read(provider.read_scalars, "scalars"), read(provider.read_tensors, "histograms")
    assert all(point.numpy.shape[1] == 3 for points in histograms.values() for point in points)
    texts, images = read(provider.read_tensors, "text"), read(provider.read_blob_sequences, "images")
    return {
        "scalars": {tag: [(point.step, round(point.value, 6)) for point in each] for tag, each in scalars.items()},
        "histograms": {tag: [point.step for point in points] for tag, points in histograms.items()},
        "text": {tag: [point.numpy.item().decode() for point in points] for tag, points in texts.items()},
        "images": {tag: [point.step for point in points] for tag, points in images.items()},
    }


def test_histograms_and_numbers_in_text_reach_curves_scores_summaries_and_tensorboard(project, capsys):
    run = logged(MIXED)
    assert curve() == POINTS
    assert list(rla.runs("runs").scores("y", reduce="mean").values().popitem()[1]["all"]) == [pytest.approx(29.74 / 7)]
    assert manifest(run)["summary"]["y"] == {"count": 9, "last": 12, "step": 8, "min": -0.01, "max": 12}
    assert list(project.only_run().metrics()["y"][[2, 4]]) == ["0.250", " -1e-2"]
    assert served(run)["scalars"] == {"y": POINTS} and served(run)["histograms"] == {"y/histograms": [1, 3]}
    assert not warnings_in(capsys.readouterr().err)


def test_the_viewer_follows_them_while_the_run_goes_on(project):
    with rla.start("task", config=QUIET) as run:
        site, view = Site(project.root.absolute()), View((("metric", "y"),))
        for step, value in enumerate([[1.0, 2.0], "0.250", [3.0]]):
            run.log({"y": value})
            site.catalog.refresh()
            assert overview.chartable(site.grouping(view)) == ["y"]
            assert list(charts.curves(site, view)["lines"][0]["center"]) == [1.5, 0.25, 3][: step + 1]


def test_a_tag_keeps_its_first_kind_in_tensorboard_and_no_value_is_lost():
    with rla.start("task", config=QUIET) as run:
        run.log({"h": [1, 2], "t": "word", "s": 1.0})
        run.log({"h": [3], "t": 2.0, "s": 2.0})
        run.log({"h": "word", "t": "3", "s": "word"})
        run.log_image("s", [[0.0]], step=2)
        logger.get_tbx_writer().add_histogram("s", [1, 2], 2)
    assert served(run) == {
        "scalars": {"s": [(0, 1), (1, 2)], "t/scalars": [(1, 2)]},
        "histograms": {"h": [0, 1], "s/histograms": [2]},
        "text": {"t": ["word", "3"], "h/text": ["word"], "s/text": ["word"]},
        "images": {"s/images": [2]},
    }
    assert board(run).Histograms("h")[1].histogram_value.sum == 3


def test_what_cannot_be_drawn_is_counted_also_from_the_cache(capsys, monkeypatch):
    monkeypatch.setattr(cache, "SETTLE_SECONDS", -1)
    run = logged([1.0, "diverged", "45%", math.nan, "nan", 2.0])
    for _ in range(2):
        assert curve() == [(0, 1), (5, 2)]
        (warning,) = warnings_in(capsys.readouterr().err)
        assert "4 of the values of 'y'" in warning
    assert manifest(run)["summary"]["y"].items() >= {"not_numbers": 2, "non_finite": 2}.items()


@pytest.mark.parametrize(("last", "stored"), [([4, 8], "histogram(n=2 mean=6 min=4 max=8)"), ("6.0", "6.0")])
def test_a_summary_of_an_earlier_version_is_worked_out_anew(project, last, stored):
    run = logged(["0.5", last])
    edit_manifest(run, summary={"y": {"count": 2, "last": stored, "step": 1}}, step=9)
    assert project.only_run().summary == {"y": {"count": 2, "last": 6, "step": 1, "min": 0.5, "max": 6}}
    assert project.only_run().step == 9


def test_a_cache_of_an_earlier_version_is_not_used(monkeypatch):
    monkeypatch.setattr(cache, "SETTLE_SECONDS", -1)
    logged(MIXED)
    with monkeypatch.context() as earlier:
        earlier.setattr(cache, "_MAKER", rla.version.VERSION)
        earlier.setattr("rla.stored.reading.columns.as_number", lambda value: value if value == 7 else None)
        assert curve() == [(0, 3), (5, 7)]
    assert curve() == POINTS


@pytest.mark.parametrize("name", ["007", "12e4", "1" * 20, "2026_01", "1.2.3", "१२"])
def test_text_that_is_a_name_stays_text_in_the_summary(name):
    assert json.dumps(manifest(logged([name]))["summary"]["y"]["last"]) == json.dumps(name)


def test_any_plain_format_of_a_number_reads_back():
    draw = random.Random(0)
    for _ in range(2000):
        number = draw.choice([draw.uniform(-1, 1) * 10 ** draw.randrange(-30, 30), math.inf, -math.inf, 0.0])
        text = format(number, draw.choice(["", "+", " ", "012", ">20"]) + draw.choice(["", ".0f", ".3f", ".2E", "g"]))
        if "0inf" not in text.lower():
            assert as_number(text) == pytest.approx(float(text), rel=1e-15)
    assert [as_number(text) for text in ("", ".", "-", "e5", "1e", "1 2", "0x1f", "1" * 99_999 + "x")] == [None] * 8
