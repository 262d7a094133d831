import re

import pytest

from benchmarks.planted_mistakes import HELPERS, MISTAKES, NUMPY_SCRIPT, names_first
from tests.check.checking import check

#: Each is reached in another way. The benchmark has the rest.
CHOSEN = [
    "replay buffer",
    "closure",
    "module global",
    "class attribute",
    "rebound variable",
    "generator function",
    "file position",
    "incomplete state_dict",
    "seed after the restore",
    "own loop, untracked",
]


@pytest.fixture(autouse=True)
def helpers(project):
    project.write("helpers.py", HELPERS)


def test_the_script_without_a_mistake_passes(project):
    project.write("train.py", NUMPY_SCRIPT)
    output = check(project, status=0)
    assert "values of error, reward." in output and "timings or by --ignore: SPS." in output
    assert "Caution" not in output and "warned" not in output


@pytest.mark.parametrize("name", CHOSEN)
def test_a_planted_mistake_is_found_and_its_object_named(project, name):
    project.write("train.py", MISTAKES[name].text())
    output = check(project, status=1)
    assert names_first(output, MISTAKES[name].culprit), output
    assert len(re.findall(r"(?m)^  \S", output)) == 1, f"others are blamed too:\n{output}"
    killed_at, differs_at = (int(re.search(f"{words} step (\\d+)", output)[1]) for words in ("of", "difference:"))
    assert killed_at < differs_at
