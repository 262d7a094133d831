"""Input past a limit is refused under a cap of 1 GB, and input just within it is read."""

import json
import pickle
import pickletools
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rla
from benchmarks.oversized import CASES, OLD_RUN, RUN, Case, attempt, prepare
from rla.config import load_config
from rla.errors import ConfigError
from rla.store import params
from rla.stored.legacy import safe_unpickle


def tried(case, folder):
    prepare(case, folder)
    return attempt(case, folder)


def stamps(folder, names):
    return [((folder / name).stat().st_size, (folder / name).stat().st_mtime_ns) for name in names]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_input_past_a_limit_is_refused_and_left_as_it_was(case, tmp_path):
    prepare(case, tmp_path)
    before = stamps(tmp_path, case.files)
    outcome = attempt(case, tmp_path)
    assert outcome.is_refusal(case), outcome.output[-2000:]
    assert len(outcome.output) < 2000
    assert stamps(tmp_path, case.files) == before
    started = list(tmp_path.glob("runs/log/**/run.json"))
    assert bool(started) == case.name.startswith(".gitignore")


def test_tail_shows_the_lines_around_a_giant_one(tmp_path):
    (case,) = (case for case in CASES if f"{RUN}/log.txt" in case.files)
    first, giant, last = tried(case, tmp_path).output.splitlines()
    assert (first, last) == ("a", "b")
    assert giant.startswith("[A line of over 64 MB is left out")


def test_short_rows_under_a_wide_header_take_no_room(tmp_path):
    table = "time-step,loss," + ",".join(map(str, range(200_000))) + "\n" + "1,2\n" * 2000
    code = "print(rla.runs('.')[0].metrics()['loss'].sum())"
    assert float(tried(Case("", code, "", {f"{OLD_RUN}/progress.csv": table}), tmp_path).output) == 4000


def test_aliases_within_the_limit_are_read():
    Path("c.yaml").write_text(f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 48}]\nc: {'9' * 4300}\nd: '{'9' * 5000}'")
    values = load_config("c.yaml").values
    assert values["b"] == ["x" * 100_000] * 48
    assert (values["c"], values["d"]) == (10**4300 - 1, "9" * 5000)


def test_long_lines_of_a_config_are_read_as_typed():
    username, path = "a" + " " * 100_000 + "b", "${A:-" * 20_000
    Path("c.yaml").write_text(f"REMOTE_SETTING:\n  username: {username} # mine\n  key_file: {path}\n")
    remote = load_config("c.yaml").values["REMOTE_SETTING"]
    assert (remote["username"], remote["key_file"]) == (username, path)


def test_parameters_at_the_limit_are_stored_and_read_back():
    values = {"a": ["x" * 9_999] * 1000}
    with rla.start("t", params=values) as run:
        pass
    assert json.loads((run.log_dir / "run.json").read_bytes())["params"] == values
    assert rla.runs()[0].params == values


def size(value):
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sum(1 + size(member) for member in members)


TREES = st.recursive(
    st.integers() | st.floats() | st.text(max_size=300) | st.binary(max_size=300),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("ab"), inner) | inner.map(lambda one: [one, one]),
    max_leaves=20,
)


@settings(derandomize=True, max_examples=50)
@given(TREES)
def test_the_limit_on_values_is_exact(tree):
    values = {"a": tree}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(params, "MAX_VALUES", size(values))
        assert list(params.to_json(values)) == ["a"]
        patch.setattr(params, "MAX_VALUES", size(values) - 1)
        with pytest.raises(ConfigError, match="Keep data out"):
            params.refuse_early(values)


@settings(derandomize=True, max_examples=50)
@given(TREES, st.integers(0, pickle.HIGHEST_PROTOCOL))
def test_the_quick_count_of_a_pickle_agrees_with_pickletools(tree, protocol):
    data = pickle.dumps([tree, Path("a")], protocol)
    count = len(list(pickletools.genops(data)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(safe_unpickle, "MAX_INSTRUCTIONS", count - 1)
        assert len(list(safe_unpickle.instructions(data))) == count
        patch.setattr(safe_unpickle, "MAX_INSTRUCTIONS", count - 2)
        with pytest.raises(ValueError, match="holds over"):
            next(safe_unpickle.instructions(data))
