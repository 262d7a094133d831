"""A trial's workspace where symbolic links are refused, as Windows does for most users."""

import errno
import os
import sys
import types

import pytest

from rla.config import load_config
from rla.sweep import launcher, links
from rla.sweep.execution import source_folder
from rla.sweep.settings import Settings
from rla.sweep.workspace import Workspace, WorkspaceTemplate
from tests.analysis.building import cli
from tests.support import PASSWORD, files_under

REFUSING = """
import errno, os, pathlib

def refuse(*arguments, **options):
    error = OSError(errno.EINVAL, "A required privilege is not held by the client")
    error.winerror = 1314
    raise error

os.symlink = pathlib.Path.symlink_to = refuse
"""


def refuse(*arguments, **options):
    raise OSError(errno.EINVAL, "A required privilege is not held by the client")


@pytest.fixture
def data(project):
    project.write("rla_config.yaml", f"REMOTE_SETTING:\n  password: {PASSWORD}\n")
    project.write(
        "job.sh", "cat data/deep/a.bin weights.bin ../beside/b.bin && test -f rla_config.yaml && echo 4 > new"
    )
    for name, text in {"data/deep/a.bin": "1", "weights.bin": "2", "../beside/b.bin": "3"}.items():
        project.write(name, text)
    return files_under(project.folder / "data")


@pytest.fixture
def workspace(project, data, monkeypatch):
    launch = launcher.prepare(Settings("s", ["sh", "job.sh"]), load_config("rla_config.yaml"), [], new_source=False)
    monkeypatch.setattr(links.Path, "symlink_to", refuse)
    return Workspace(WorkspaceTemplate(source_folder(launch)), launch.sweep.trial_folder("t") / "work", ["sh"])


def left_in(folder):
    return {file.name: file.read_text() for file in folder.rglob("*") if file.is_file()}


def test_trials_find_their_data_without_the_right_to_make_links(project, data, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(project.write("../site/sitecustomize.py", REFUSING).parent))
    cli("sweep", "--seeds", 1, "--", "sh", "job.sh")
    (trial,) = project.root.glob("sweeps/job/trials/*")
    assert (trial / "1/output.log").read_text() == "123"
    assert left_in(trial / "work") == {"new": "4\n"} and files_under(project.folder / "data") == data


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_of_copies_only_what_the_trial_wrote_stays_also_after_a_kill(project, workspace, monkeypatch, has_hard_links):
    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse)
    os.symlink(project.folder / "data", project.folder / "data/circle")
    workspace.__enter__()
    (workspace.project / "data/made.bin").write_text("5")
    (workspace.project / "weights.bin").unlink()
    (workspace.project / "weights.bin").write_text("6")
    with workspace:
        assert (workspace.project / "data/deep/a.bin").read_text() == "1"
        assert os.path.samefile(workspace.project / "data/deep/a.bin", "data/deep/a.bin") == has_hard_links
        assert PASSWORD in (workspace.project / "rla_config.yaml").read_text()
        (project.folder / "rla_config.yaml").unlink()
    assert left_in(workspace.project) == {"made.bin": "5", "weights.bin": "6"}
    assert (project.folder / "weights.bin").read_text() == "2"


def test_on_windows_a_folder_gets_a_junction(project, data, workspace, monkeypatch):
    monkeypatch.setattr(links, "sys", types.SimpleNamespace(platform="win32"))
    monkeypatch.setitem(sys.modules, "_winapi", types.SimpleNamespace(CreateJunction=os.symlink))
    with workspace:
        assert os.path.samefile(workspace.project / "data", project.folder / "data")
    assert not workspace.project.exists() and files_under(project.folder / "data") == data
