import argparse
import dataclasses
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla.errors import ConfigError
from rla.store import manifest, params
from tests.support import strict_json

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(st.text(), JSON_VALUES, max_size=4))
def test_json_values_round_trip_exactly(values):
    assert params.from_json(strict_json(manifest.json_bytes(params.to_json(values)))) == values


def test_any_value_is_accepted(project):
    @dataclasses.dataclass
    class Net:
        hidden: tuple = (64, 64)

    class Broken:
        def __repr__(self):
            raise RuntimeError

    loop = {}
    loop["self"] = loop
    given = argparse.Namespace(
        net=Net(), args=argparse.Namespace(n=np.int64(3)), path=Path("a"), kind=int, tags={"b", "a"}, loop=loop,
        broken=Broken(), clip=math.inf, nan=math.nan, keys={1: 2}, name="\udcff",
    )  # fmt: skip
    rla.start("task", given, name_by=["net.hidden", "args"]).finish()
    stored = project.only_run().params
    assert math.isnan(stored.pop("nan"))
    assert stored == {
        "net": {"hidden": [64, 64]}, "args": {"n": 3}, "path": "a", "kind": "<class 'int'>", "tags": ["a", "b"],
        "loop": {"self": "<dict ...>"}, "broken": "<Broken>", "clip": math.inf, "keys": {"1": 2}, "name": "\udcff",
    }  # fmt: skip
    assert project.only_run().log_dir.name.endswith("&net.hidden=(64,64)&args={n=3}")


def test_memory_addresses_do_not_make_parameters_differ():
    objects = object(), object()
    first, second = (params.to_json({"f": obj, "nan": math.nan, "n": {"x": i}}) for i, obj in enumerate(objects))
    assert params.differences(first, second) == ["n.x"]


def test_naming_by_a_missing_parameter_suggests_the_nearest(project):
    with pytest.raises(ConfigError, match="Did you mean 'seed'"):
        rla.start("task", {"seed": 1}, name_by=["sead"])
    assert not project.root.exists()


def test_parameters_that_multiply_are_refused(monkeypatch):
    monkeypatch.setattr("rla.store.params.MAX_VALUES", 1000)
    value = [0]
    for _ in range(30):
        value = [value, value]
    with pytest.raises(ConfigError, match="over 1,000 values"):
        params.to_json({"value": value})
