"""Checkpoints of format version 3, with chunks, packed lists and a bookmark, open, and an unfinished run goes on."""

import shutil

import numpy as np
import pandas
import pytest
import torch

import rla
from tests.support import REPOSITORY, history, steps_in_every_view, warnings_in


@pytest.fixture
def runs(project):
    shutil.copytree(
        REPOSITORY / "tests/format_3", project.folder, ignore=shutil.ignore_patterns("*.sh"), dirs_exist_ok=True
    )
    return rla.runs("root")


def test_a_checkpoint_loads_with_its_chunks_and_its_packed_list(runs):
    step, saved = runs[0].load_checkpoint()
    visits, recent = saved["visits"], saved["recent"]
    assert (step, saved["net"]["weight"].item()) == (11, runs[0].summary["weight"]["last"])
    assert (visits.dtype, visits.stride(), visits[:12, 0].tolist()) == (torch.bfloat16, (1, 1 << 17), list(range(12)))
    assert len(recent) == 300 and recent[0].args[2] is recent[1].args[0]
    assert np.array_equal(saved["ring"].rows[-11], recent[0].args[0])


def test_the_killed_run_resumes_exactly(runs, project):
    warnings = warnings_in(project.run("root").stderr)
    straight, resumed = rla.runs("root")
    assert (resumed.status, resumed.resumes, warnings) == ("finished", [{"step": 7, "problems": []}], [])
    assert history(resumed).equals(history(straight))
    assert list(steps_in_every_view(resumed, "weight")) == list(range(12))
    tables = [pandas.read_csv(run.log_dir / "progress.csv").drop(columns="timestamp") for run in (resumed, straight)]
    assert tables[0].equals(tables[1])
