"""Each read, listing and stat of a command fails in turn: once, twice and for good."""

import errno
import os
import random
import shutil
import sys

import pytest

import rla
from tests.analysis.building import OldRun, cli
from tests.cli.mishaps import (
    IS_THOROUGH,
    ROOT,
    build_root,
    delete_short_runs,
    failing_looks,
    invoke,
    link_checkpoints_to_another_disk,
    reset_root,
    save_root,
    state,
    stored_files,
)

FAULTS_PER_COMMAND = 20
CODES = (errno.EIO, errno.ESTALE, errno.EACCES)


@pytest.fixture
def dates(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    link_checkpoints_to_another_disk(monkeypatch)
    return build_root()


def edit_a_view():
    (rla.runs("runs")[-1].log_dir / "progress.csv").write_text("my edits")


def fill_the_trash():
    cli("rm", "--date", "2022", "-y"), cli("rm", "latest", "-y")


def faults(looks):
    every = [(first, times) for first in range(looks) for times in (1, 2, sys.maxsize)]
    if not IS_THOROUGH:
        every = random.Random(0).sample(every, FAULTS_PER_COMMAND)
    return [(first, times, CODES[(first + times) % len(CODES)]) for first, times in every]


@pytest.mark.parametrize(
    ("prepare", "command"),
    [
        (None, ["rm", "--status", "crashed", "--status", "failed", "--fewer-steps", "2", "-y"]),
        (None, ["rm", "--where", "'keep' not in tags and lr != 0.5 and lr != 1", "-y"]),
        (None, ["mv", "latest", "--to", "other", "-y"]),
        (None, ["archive", "--where", "step < 2", "--copy", "-y"]),
        (None, delete_short_runs),
        (edit_a_view, ["repair", "latest", "--view", "csv", "-y"]),
        (fill_the_trash, ["restore"]),
        (fill_the_trash, ["trash", "--empty", "-y"]),
    ],
    ids=["rm", "rm --where", "mv", "copy", "DeleteLogTool", "repair", "restore", "empty"],
)
def test_a_command_does_all_or_says_why_not_and_loses_nothing(dates, prepare, command):
    if prepare:
        prepare()
    save_root()
    with failing_looks() as looks:
        assert invoke(command)[0] == 0
    expected = state()
    for fault in faults(len(looks)):
        reset_root()
        with failing_looks(*fault) as seen:
            status, output = invoke(command)
        if status != 0:
            assert fault[1] > 2, (seen[fault[0]], output)
            assert os.strerror(fault[2]) in output and str(ROOT.absolute()) in output
            assert invoke(command)[0] == 0
        assert state() == expected, (fault, seen[fault[0]], output)


@pytest.mark.parametrize(
    ("file", "choice"),
    [
        ("run.json", ["--status", "unknown"]),
        ("metrics.jsonl", ["--fewer-steps", "10"]),
        ("notes.json", ["--where", "'keep' not in tags"]),
    ],
)
def test_nothing_is_removed_while_a_run_cannot_be_read(dates, file, choice):
    path = str(rla.runs("runs")[1].log_dir / file)
    before = stored_files()
    with failing_looks() as looks:
        cli("rm", *choice, "--dry-run")
    with failing_looks(looks.index(path), sys.maxsize):
        output = cli("rm", *choice, "-y", status=1).stderr
        assert path in output and "Input/output error" in output
    assert stored_files() == before


def test_a_filter_matches_no_run_by_what_is_damaged_or_gone(dates):
    _, tagged, garbled, without_log = rla.runs("runs")
    (tagged.log_dir / "notes.json").write_text("{")
    (garbled.log_dir / "run.json").write_text("{"), (garbled.log_dir / "metrics.jsonl").write_text("\0\0\0\n")
    shutil.rmtree(without_log.log_dir)
    OldRun("time-step,y\n0,a\n900,[1, 2]\n", date="2022/03/02/00-00-00-000000")
    before = stored_files()
    for choice in (
        ["--where", "'keep' not in tags and lr == 900"],
        ["--where", "not step > 8"],
        ["--fewer-steps", "9"],
    ):
        assert "is left out" in invoke(["rm", *choice, "-y"])[1]
        assert stored_files() == before
