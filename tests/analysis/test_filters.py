import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla.errors import ConfigError
from tests.analysis.building import cli, logged

PARAMS = [
    {"lr": 1e-4, "env": "Hopper-v4", "seed": 0, "net": {"size": [64, 64]}, "lambda": 0.9},
    {"lr": 1e-2, "env": "Ant-v4", "seed": 1, "net": {"size": [32]}, "odd name": True},
    {"lr": "3e-4", "env": "Walker2d-v4", "seed": 2},
]


@pytest.fixture
def runs():
    for params, values in zip(PARAMS, [(1, 9, 5), (4, 2, 6), (3, 3, math.nan)], strict=True):
        logged({step * (params["seed"] + 1): {"eval/return": value} for step, value in enumerate(values)}, **params)
    return rla.runs("runs")


def seeds(runs):
    return [run.params["seed"] for run in runs]


def test_filters_choose_the_runs_they_describe(runs):
    cli("tag", "best", runs[1].record_date)
    for where, expected in {
        "lr < 1e-3 and env in ['Hopper-v4', 'Ant-v4'] and status == 'finished'": [0],
        "seed == 0 or seed == 1 and lr > 1": [0],
        "not (seed == 0 or seed == 1)": [2],
        "1e-4 < lr <= .01": [1, 2],
        'env not in ("Ant-v4",) AND seed != -1': [0, 2],
        "net.size == [64, 64]": [0],
        "32 in net.size": [1],
        "'Walk' in env": [2],
        "lambda > 0.5": [0],
        "lambda is None": [1, 2],
        "lambda != 0.9": [1, 2],
        "`odd name`": [1],
        "eval/return > 5": [1],
        "last(eval/return) < 100": [0, 1],
        "max('eval/return') >= 9 or min(eval/return) == 3": [0, 2],
        "step >= 4 and task == 'task' and record_date > '2000'": [1, 2],
        "'best' in tags": [1],
        "env < 3": [],
        " ": [0, 1, 2],
    }.items():
        assert seeds(rla.runs("runs", where=where)) == expected, where


def test_a_slip_is_explained(runs):
    for where, advice in {
        "sede == 0": "Did you mean 'seed'",
        "seed == 0 or net.siz == 1": "Did you mean 'net.size'",
        "max(eval/retrun) > 1": "Did you mean 'eval/return'",
        "maxx(eval/return) > 1": "Did you mean 'max'",
        "status == 'finshed'": "Did you mean 'finished'",
        "env == Ant-v4": "needs quotes",
        "seed = 0": "compare with ==",
        "seed == 0 && lr > 1": "write 'and'",
        "env == 'Ant": "never closed",
        "env == \u2018Ant\u2019": "straight quotes",
        "seed <": "at its end",
        "(" * 1000: "32 levels",
        "not " * 1000 + "seed": "32 levels",
        "1" * 200_000: "100,000 characters",
        "__import__('os').mkdir('sprung')": "no function",
    }.items():
        with pytest.raises(ConfigError, match=advice):
            runs.where(where)
    assert not Path("sprung").exists()


def test_filters_agree_with_python_and_fail_only_with_advice(runs):
    comparisons = st.builds("seed {} {}".format, st.sampled_from(["<", "<=", "==", "!=", ">"]), st.integers(-1, 3))
    joins = ["{} and {}", "{} or {}", "not {} and {}", "({}) and not ({})", "({} or {})"]
    pieces = [
        "seed",
        "env",
        "max",
        "not",
        "in",
        "is",
        "and",
        "(",
        ")",
        "[",
        "]",
        ",",
        "<",
        "==",
        "'a'",
        "1e",
        "`",
        "\\",
        "1",
    ]

    @given(
        st.recursive(comparisons, lambda part: st.builds(str.format, st.sampled_from(joins), part, part), max_leaves=8)
    )
    def agrees(where):
        assert seeds(runs.where(where)) == [seed for seed in range(3) if eval(where, {"seed": seed})]

    @given(st.text(max_size=20) | st.lists(st.sampled_from(pieces), max_size=8).map(" ".join))
    def survives(where):
        try:
            assert set(runs.where(where)) <= set(runs)
        except ConfigError as error:
            assert str(error).endswith((".", "?"))

    agrees(), survives()


def test_a_parameter_may_share_a_name_with_a_fact_or_a_metric(capsys):
    with rla.start("suite", {"task": "walk", "y": 1}) as run:
        run.log({"y": 2})
    runs = rla.runs("runs")
    assert runs.where("params.task == 'walk' and run.task == 'suite' and y == 1 and last(y) == 2")
    assert runs.where("task == 'walk'") and "run.task" in capsys.readouterr().err
    assert runs.table()[["task", "params.task", "y", "last(y)"]].values.tolist() == [["suite", "walk", 1, 2]]


def test_the_table_has_a_row_per_run(runs):
    table = runs.table()
    assert list(table)[:6] == ["record_date", "task", "status", "step", "tags", "note"]
    assert table["net.size"].tolist() == [[64, 64], [32], None] and table["eval/return"].fillna(-1).tolist() == [
        5,
        6,
        -1,
    ]
    assert runs[:0].table().empty and not runs[:0].where("anything > 1")


def test_a_live_run_is_seen_as_it_is_now():
    with rla.start("task") as run:
        run.log({"y": 7.0}, step=30)
        live = rla.runs("runs", where="status == 'running' and y == 7 and step == 30")
        assert live.curves("y")["center"].tolist() == [7]
