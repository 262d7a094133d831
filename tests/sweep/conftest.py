import contextlib
import json

import psutil
import pytest

from rla.store.liveness import process_is_alive
from tests.sweep.trials import Sweeps


@pytest.fixture
def sweeps(project, tmp_path):
    yield Sweeps(project, tmp_path)
    # Trials are made to outlive their launcher, so a failed test has to end them.
    for process in project.processes:
        process.kill()
        process.wait()
    for file in tmp_path.glob("*/*/sweeps/*/trials/*/[0-9]*/attempt.json"):
        record = json.loads(file.read_bytes())
        for entry in (record.get("holder"), record.get("process")):
            if process_is_alive({"process": entry}):
                with contextlib.suppress(psutil.Error):
                    top = psutil.Process(entry["pid"])
                    for member in (top, *top.children(recursive=True)):
                        member.kill()
