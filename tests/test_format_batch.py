"""A stored batch, whose checkpoints hold JAX arrays, opens, and an unfinished one goes on."""

import shutil

import rla
from tests.support import REPOSITORY, history, steps_in_every_view, warnings_in


def test_the_finished_batch_loads_and_the_killed_one_resumes_exactly(project):
    fixture = REPOSITORY / "tests/format_batch"
    shutil.copytree(fixture, project.folder, ignore=shutil.ignore_patterns("*.sh"), dirs_exist_ok=True)
    runs = rla.runs("root")
    assert [(run.params["seed"], run.batch["index"]) for run in runs] == [(3, 0), (4, 1)] * 2
    assert [(run.status, run.step) for run in runs] == [("finished", 5)] * 2 + [("crashed", 4)] * 2
    step, saved = runs[1].load_checkpoint()
    assert (step, saved["state"]["total"][1]) == (5, runs[1].summary["total"]["last"])

    assert not warnings_in(project.run("root").stderr)
    runs = rla.runs("root")
    for straight, resumed in zip(runs[:2], runs[2:], strict=True):
        assert (resumed.status, resumed.resumes) == ("finished", [{"step": 3, "problems": []}])
        assert history(resumed).equals(history(straight))
        assert steps_in_every_view(resumed, "half") == list(range(6))
