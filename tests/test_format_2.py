"""Checkpoints of format version 2 open, and an unfinished run goes on from one."""

import json
import shutil
import zlib

import pytest

import rla
from rla.errors import StorageError
from tests.support import REPOSITORY, history, warnings_in


@pytest.fixture
def runs(project):
    shutil.copytree(
        REPOSITORY / "tests/format_2", project.folder, ignore=shutil.ignore_patterns("*.sh"), dirs_exist_ok=True
    )
    return rla.runs("root")


def test_a_checkpoint_is_a_dict_by_name(runs):
    step, saved = runs[0].load_checkpoint()
    assert (step, saved["visits"].sum(), saved["total"]) == (32, 12, runs[0].summary["total"]["last"])
    assert saved["net"].keys() == {"weight", "bias"}


def test_the_killed_run_resumes_exactly(runs, project):
    warnings = warnings_in(project.run("root").stderr)
    straight, resumed = rla.runs("root")
    assert (resumed.status, resumed.resumes, warnings) == ("finished", [{"step": 20, "problems": []}], [])
    assert history(resumed).equals(history(straight))


def test_a_later_version_is_refused(runs):
    path = runs[0].checkpoint_dir / "checkpoint-32.rla.json"
    receipt = json.loads(path.read_text()) | {"format_version": 99}
    del receipt["crc32"]
    path.write_text(json.dumps(receipt | {"crc32": zlib.crc32(json.dumps(receipt, sort_keys=True).encode())}))
    with pytest.raises(StorageError, match="Upgrade rla"):
        runs[0].load_checkpoint()
