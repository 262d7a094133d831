"""docs/resumable.md and the MuJoCo example, used as a reader would."""

import re
import signal
import textwrap

import pytest
import torch

from tests.support import REPOSITORY, history, warnings_in

PAGE = (REPOSITORY / "docs/resumable.md").read_text(encoding="utf-8")
SCRIPT = re.search(r"(?ms)^```python\n(.*?)^```", PAGE)[1]


def without_rla(script):
    script = re.sub(r"(?m)^.*# added\n", "", script)
    script = re.sub(r"run\.steps\(.*# was: (.*)", r"\1:", script)
    return re.sub(r"run\.log(.*)# was: (.*)", r"\2\1", script)


def test_the_script_resumes_to_the_weights_and_metrics_that_it_has_without_rla(project, monkeypatch):
    rows = []
    monkeypatch.setattr("sys.argv", ["train.py", "--updates", "14"])
    exec(without_rla(SCRIPT), {"print": rows.append})
    expected = torch.load("policy.pt")
    (project.folder / "policy.pt").unlink()

    # By then the checkpoint of update 5 is on disk, since that of update 10 has waited for it.
    kill = "    if update == 12 and run.resumed_from is None:\n        os.kill(os.getpid(), signal.SIGKILL)\n"
    project.script(SCRIPT.replace("    optimizer.step()\n", kill + "    optimizer.step()\n"))
    killed = project.run("--updates", 14, status=-signal.SIGKILL)
    resumed = project.run("--updates", 14)

    run = project.only_run()
    assert not warnings_in(killed.stderr + resumed.stderr)
    assert run.resumes in ([{"step": 5, "problems": []}], [{"step": 10, "problems": []}])
    torch.testing.assert_close(torch.load("policy.pt"), expected, rtol=0, atol=0)
    assert history(run).to_dict("records") == [
        row | {"loss": row["loss"].item(), "time-step": update} for update, row in enumerate(rows, 1)
    ]


def test_the_quoted_warnings_are_rlas():
    source = " ".join(path.read_text(encoding="utf-8") for path in (REPOSITORY / "rla").rglob("*.py"))
    quotes = re.findall(r"(?m)^\| `(.*?)` \|", PAGE.partition("## Warnings")[2])
    assert quotes and not [quote for quote in quotes if quote.rpartition(", ")[2] not in source]


@pytest.mark.parametrize("stop_at", [30, "after the loop"])
def test_a_while_loop_turned_as_advised_ends_where_it_would_have(project, capfd, stop_at):
    guard = re.search(r"(?ms)^```py\n(.*?)^```", PAGE)[1]
    script = f"""
import rla
with rla.start("while", resume="auto") as run:
    env_steps, total = 0, 50
    run.track_variables()
    for update in run.steps(total, checkpoint_every=2):
        env_steps += 6
        run.log({{"update": update}}, step=env_steps)
        pass_by(env_steps)
{textwrap.indent(guard, " " * 8)}
    pass_by("after the loop")
"""

    def stop(place):
        if place == stop_at:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        exec(script, {"pass_by": stop})
    exec(script, {"pass_by": lambda place: None})

    rows = history(project.only_run())
    assert list(zip(rows["update"], rows["time-step"], strict=True)) == list(enumerate(range(6, 55, 6)))
    assert not warnings_in(capfd.readouterr().err)


def test_the_mujoco_example_ends_alike_when_killed_at_random(project):
    campaign = REPOSITORY / "benchmarks/simulator_kills.py"
    out = project.run("--scripts", "ppo", "--kills", 4, "--parents", 1, program=campaign).stdout
    assert re.fullmatch(r"ppo: 4 kills \(.*\); \d resumes from a checkpoint; ([1-9]) of \1 runs identical\n", out)
