"""docs/paper.md, followed as a reader would, with two seeds and shorter runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import rla
from tests.support import REPOSITORY, warnings_in

PAGE = (REPOSITORY / "docs/paper.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGE)


def test_the_guide_leads_from_a_sweep_to_the_figures_and_the_table(project):
    train, own_figure = blocks("py")
    project.script(train.replace("60_001", "4_001"))
    commands = "".join(blocks("sh")).replace("--seeds 5", "--seeds 2")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", commands], cwd=project.folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0 and not warnings_in(done.stderr), done.stderr

    runs = rla.runs(project.folder / "runs", where="algo == 'sarsa' and env == 'Taxi-v4'")
    scores = [run.metrics("return")["return"].tail(100).mean() for run in runs]
    header, *rows = re.findall(r".* & .*", (project.folder / "table.tex").read_text())
    assert re.split(r"\s+&\s+", header) == ["Environment", "Q-learning", r"SARSA \\"] and len(rows) == 3
    numbers = re.findall(r"-?[\d.]+", rows[2].replace("$-$", "-").split("&")[2])
    np.testing.assert_allclose(np.array(numbers, float), [np.mean(scores), np.std(scores, ddof=1)], atol=0.5)

    own = project.run(program=project.write("own.py", own_figure))
    assert "Q-learning" in own.stdout and not warnings_in(own.stderr)
    for name in ("curves.pdf", "profile.pdf", "own.pdf"):
        content = (project.folder / name).read_bytes()
        assert content.startswith(b"%PDF") and b"/Type3" not in content
