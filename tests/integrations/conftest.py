import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.left_out import absent_modules

FRAMEWORKS = ["keras", "lightning.pytorch", "pytorch_lightning", "stable_baselines3", "torch._dynamo", "hydra", "rla"]


@pytest.fixture(scope="session")
def nursery():
    installed = [name for name in FRAMEWORKS if name not in absent_modules()]
    command = [sys.executable, Path(__file__).with_name("nursery.py"), *installed]
    env = os.environ | {"OMP_NUM_THREADS": "1", "MPLBACKEND": "agg"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as process:
        yield process


@pytest.fixture
def launch(nursery, project, tmp_path):
    """Runs a script in a process of its own, without the cost of importing the frameworks. Returns its output."""

    def run(script, *arguments, status=0, **env):
        output = tmp_path / "output.txt"
        job = {
            "argv": [str(project.folder / script), *map(str, arguments)],
            "folder": str(project.folder),
            "output": str(output),
            "env": {key: str(value) for key, value in env.items()},
        }
        print(json.dumps(job), file=nursery.stdin, flush=True)
        pid, ended = int(nursery.stdout.readline()), None
        try:
            ended = int(nursery.stdout.readline())
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            if ended is None:
                nursery.stdout.readline()
        text = output.read_text(encoding="utf-8")
        assert ended == status, text
        return text

    return run
