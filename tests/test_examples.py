import re

import pandas as pd
import pytest
import torch
from PIL import Image

import rla
from tests.support import REPOSITORY, board


def test_cartpole_is_solved_reloaded_and_compared(project):
    out = project.run(program=REPOSITORY / "examples/cartpole.py").stdout
    (run,) = rla.runs(project.root, "cartpole")
    assert float(re.search(r"over 20 episodes: ([\d.]+)", out)[1]) >= 450
    assert run.status == "finished" and run.record_date in out and str(run.log_dir) in out
    returns = pd.read_csv(run.log_dir / "progress.csv")["episode/return"].dropna()
    assert returns.iloc[0] < 50 < 400 < returns.iloc[-1]
    assert len(board(run).Scalars("episode/return")) == len(returns)
    assert "_hparams_/session_start_info" in board(run).PluginTagToContent("hparams")
    assert len(run.checkpoints()) == 3
    assert torch.load(run.checkpoint_dir / f"checkpoint-{run.checkpoints()[-1]}.pt")["policy"]["0.weight"].shape == (
        64,
        4,
    )
    assert (run.code_dir / "cartpole.py").read_bytes() == (REPOSITORY / "examples/cartpole.py").read_bytes()

    sweep = rla.runs(project.root, "cartpole-sweep", where="status == 'finished' and sweep == 'learning-rates'")
    assert len(sweep) == 6 and "learning-rates: 6 finished" in out
    slow, fast = (line for _, line in sweep.curves("episode/return", by="lr").groupby("lr"))
    assert slow["n"].max() == fast["n"].max() == 3 and fast["center"].mean() > slow["center"].mean()
    assert "lr=0.0001" in out and Image.open(project.root / "cartpole-comparison.png").width > 1000


@pytest.mark.parametrize(("example", "kills"), [("torch", 3), ("keras", 3), ("tf1", 2)])
def test_a_killed_example_ends_like_an_uninterrupted_one(project, example, kills):
    out = project.run(
        "--examples", example, "--kills", kills, program=REPOSITORY / "benchmarks/kill_campaign.py"
    ).stdout
    assert re.fullmatch(rf"{example}: {kills} kills \(.*\); ([1-9]) of \1 runs identical\n", out)
