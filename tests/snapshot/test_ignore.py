import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rla.config import load_config
from rla.snapshot.git import Repository
from rla.snapshot.selection import Selection, SourceOptions, locate_project
from tests.support import Project

FILES = [
    "a.py",
    "keep.py",
    "a#b.py",
    "#c",
    "anchored",
    "sp ace",
    "d/a.py",
    "d/keep.py",
    "d/anchored",
    "d/e/a.py",
    "d/e/x.log",
    "e",
    "!x",
]
PIECES = [
    "*",
    "**",
    "*.py",
    "a.py",
    "keep.py",
    "a#b.py",
    "#c",
    r"\#c",
    "anchored",
    "d",
    "e",
    "?",
    "[ak]*",
    "[!a]*",
    "*.log",
    "sp ace",
    r"\!x",
    "[",
]
PATTERNS = st.builds(
    lambda negation, anchor, pieces, end: negation + anchor + "/".join(pieces) + end,
    st.sampled_from(["", "", "!"]),
    st.sampled_from(["", "", "/"]),
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=3),
    st.sampled_from(["", "", "/", "  "]),
)


def chosen(folder, options=None, **backup):
    config = load_config({"BACKUP_CONFIG": {"backup_code_dir": ["."]} | backup})
    project = locate_project(config, options or SourceOptions(folder), pytest.fail)
    selection = Selection(project, config, folder / "runs", Repository.around(project.root, pytest.fail))
    return {path.as_posix() for path in selection.collect(pytest.fail)}


def chosen_by_git(project):
    return set(project.git("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")[:-1])


@given(st.lists(PATTERNS, max_size=5), st.lists(PATTERNS, max_size=2))
@example(["a#b.py", "*.py", "!keep.py", "/anchored"], [])
@example(["d/", "!d/keep.py"], ["!a.py"])
@example(["*", "!*/", "!*.py"], ["e/"])
@example(["*.log", "!d"], [])
@example(["d/**", "!d/e", "!d/e/a.py"], [])
def test_the_choice_is_the_same_as_gits(top, nested):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder).resolve())
        for name in FILES:
            project.write(name, "")
        project.write(".gitignore", "\n".join(top).encode())
        project.write("d/.gitignore", "\n".join(nested).encode())
        without_repository = chosen(project.folder)
        project.git("init", "-q")
        assert chosen(project.folder) == without_repository == chosen_by_git(project)


def test_gits_other_lists_and_tracked_files_count(project):
    for name in ["a.py", "local.py", "personal.py", "data/forced.py", "data/other.py"]:
        project.write(name, "")
    project.write(".gitignore", "data/")
    project.write("../config/git/ignore", "personal.py")
    project.git("init", "-q")
    project.write(".git/info/exclude", "local.py")
    project.git("add", "-f", "data/forced.py")
    assert chosen(project.folder) == chosen_by_git(project) == {".gitignore", "a.py", "data/forced.py"}


def test_rules_above_the_code_root_apply(project):
    project.write(".gitignore", "*.log\n/pkg/generated.py")
    for name in ["pkg/a.py", "pkg/x.log", "pkg/generated.py"]:
        project.write(name, "")
    project.git("init", "-q")
    assert chosen(project.folder / "pkg") == {"a.py"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_ignore_file_and_configured_patterns(project, encoding):
    for name in FILES:
        project.write(name, "")
    project.write("../ignore", "a#b.py\r\n*.py\r\n!keep.py\r\n/anchored\r\n".encode(encoding))
    options = SourceOptions(project.folder, ignore_file="../ignore")
    files = chosen(project.folder, options, ignore_code_paths=["./d/e", "sp*"])
    assert files == {"keep.py", "#c", "d/keep.py", "d/anchored", "e", "!x"}
