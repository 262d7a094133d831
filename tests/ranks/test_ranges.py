"""Ranks in loops whose steps do not only go up."""

import pytest

from tests.ranks.jobs import Job
from tests.support import warnings_in

SCRIPT = """
    rank = int(os.environ["SLURM_PROCID"])
    state = {"turns": 0}
    with rla.start("task", resume="auto", config={"LOG_USED": []}, ranks="together") as run:
        run.track_per_rank(state=state)
        for values in (range(6, -2, -2), range(3)):
            for step in run.steps(values, checkpoint_every=2):
                # Rank 0 gets to each step, and to each save, while the other is still at the step before.
                time.sleep(0.3 * rank)
                state["turns"] += 1
                run.log_mean({"mean": 10 * state["turns"] + 2 * rank})
                if state["turns"] == 3 and sys.argv[1:]:
                    sys.exit(3)
"""


@pytest.mark.quick
def test_means_and_checkpoints_in_ranges_that_count_down_and_repeat(project):
    project.script(SCRIPT)
    Job(project, "stop").end(3, 3)
    assert not warnings_in("".join(Job(project).end()))
    run = project.only_run()
    steps, means = [6, 4, 2, 0, 0, 1, 2], range(11, 72, 10)
    assert run.metrics("mean").values.tolist() == list(map(list, zip(steps, means, strict=True)))
    assert run.resumes == [{"step": 4, "problems": []}]
    assert run.load_checkpoint(rank=1) == (2, {"state": {"turns": 7}})
