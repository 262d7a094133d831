import json

import pytest

from tests.run.training import assert_same_outcome, train
from tests.support import REPOSITORY, warnings_in

ENVIRONMENT = {"PYTHONPATH": str(REPOSITORY)}


@pytest.mark.parametrize("fault", ["kill", "error"])
def test_a_fault_at_each_write_fsync_and_rename_of_a_save(project, fault):
    result = project.run("tests.run.faults", fault, "torch", program="-m", env=ENVIRONMENT)
    tried = json.loads(result.stdout.splitlines()[-1])
    assert tried.keys() == {"write", "fsync", "rename", "replace", "mkdir", "rmdir", "unlink"}
    assert tried["rename"] == 3
    assert [warning for warning in warnings_in(result.stderr) if "damaged" in warning] == []


@pytest.mark.parametrize("framework", ["torch", "numpy"])
def test_a_really_full_file_system(project, on_small_disk, framework):
    project.script(f"""
        import {framework}, shutil
        sys.path.append({str(REPOSITORY)!r})
        from tests.run.training import train
        train("disk/runs", stop_at=7)
        outcomes = set()
        for free_pages in range(0, 60):
            with open("disk/filler", "wb") as filler:
                filler.write(bytes(max(shutil.disk_usage("disk").free - 4096 * free_pages, 0)))
            try:
                train("disk/runs", stop_at=17)
                outcomes.add("saved")
            except rla.errors.RlaError as error:
                assert "space" in str(error), error
                outcomes.add(type(error).__name__)
            os.remove("disk/filler")
            assert rla.runs("disk/runs")[0].load_checkpoint()[0] in (4, 9, 14)
            if "saved" in outcomes:
                break
        assert outcomes == {{"StorageError", "CheckpointError", "saved"}}, outcomes
        train("disk/runs")
    """)
    on_small_disk()
    train("reference")
    assert_same_outcome("runs", "reference")
