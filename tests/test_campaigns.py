"""Small doses of the campaigns in benchmarks/."""

import json
import shutil
import subprocess
from importlib.util import find_spec

from benchmarks.faults import control
from tests.support import REPOSITORY, require

BENCHMARKS = REPOSITORY / "benchmarks"


def test_the_promises_hold_through_mixed_faults(project):
    can_mount = shutil.which("unshare") and subprocess.run(["unshare", "-Urm", "true"]).returncode == 0
    require(can_mount and shutil.which("cc"), "user namespaces and a C compiler")
    require(shutil.which("sshd", path="/usr/sbin"), "sshd")
    output = project.run("--runs", 4, "--seconds", 15, "--seed", 1, program=BENCHMARKS / "fault_campaign.py").stdout
    counts = json.loads(output)
    assert counts["runs identical"] == 4 < counts["starts"]


def test_no_failed_read_loses_anything_or_starts_a_run_twice(project):
    require(shutil.which("cc"), "a C compiler")
    counts = json.loads(project.run("--faults", 20, program=BENCHMARKS / "read_faults.py").stdout)
    assert counts["all"]["faults"] > 120 and "broken promises" not in counts["all"]


def test_rows_are_appended_past_a_stale_handle_while_nothing_can_be_read(project, tmp_path):
    require(shutil.which("cc"), "a C compiler")
    shim, shared = control.build_shim(tmp_path), tmp_path / "control"
    control.attach(shared)  # the shim maps this file as the script starts
    project.script("""
        import errno, os, pathlib
        from faults import control

        shared = control.attach(pathlib.Path(os.environ["FAULT_CONTROL"]))
        run = rla.start("stale", config={"LOG_USED": "csv"})
        for step in range(10):
            if step == 5:
                shared.generation += 1
                shared.fail_read(1, errno.EIO, control.DURATIONS["everything"])
            run.log({"loss": step}, step)
        assert shared.stale
        os.kill(os.getpid(), 9)
    """)
    faults = {"LD_PRELOAD": shim, "FAULT_CONTROL": shared, "FAULT_ROOT": project.root, "FAULT_SEED": 0}
    project.run(status=-9, env={"PYTHONPATH": str(BENCHMARKS)} | {key: str(value) for key, value in faults.items()})
    assert list(project.only_run().metrics()["loss"]) == list(range(10))


def test_the_parsers_withstand_fuzzing(project):
    require(find_spec("atheris"), "atheris")
    output = project.run("--inputs", 200, program=BENCHMARKS / "fuzz_parsers.py").stdout
    assert output.count("200 inputs, no fault") == 8


def test_chunks_survive_kills_of_the_training_and_of_its_pushes(project):
    counts = json.loads(project.run("--kills", 6, program=BENCHMARKS / "chunk_kills.py").stdout)
    assert counts["kills"] == 6 and counts["runs identical"] and counts["pushes killed"]
