"""Runs `rla check` as a user would, with a temp folder of its own."""

import sys

from tests.support import files_under


def scratch(project):
    folder = project.folder.parent / "temp"
    folder.mkdir(exist_ok=True)
    return folder


def spawn_check(project, *options, command=(sys.executable, "train.py")):
    return project.spawn("rla", "check", *options, "--", *command, program="-m", env={"TMPDIR": str(scratch(project))})


def check(project, *options, status, **arguments):
    """What it printed, after making sure that it left nothing behind."""
    before = files_under(project.root)
    process = spawn_check(project, *options, **arguments)
    output, errors = process.communicate(timeout=300)
    assert process.returncode == status, f"{output}\n{errors}"
    assert not list(scratch(project).glob("rla-check-*")) and files_under(project.root) == before
    return output
