import json
import shutil

import pytest

import rla
from tests.support import PASSWORD, files_under, manifest, wait_until
from tests.sweep.clusters import Ray
from tests.sweep.trials import WITH_START, attempts, finish

GRID = ["--grid", "lr=0.1,0.2,0.3"]
ON_RAY = [*GRID, "--backend", "ray", "--option", "simulator=1"]


@pytest.fixture
def ray(sweeps, monkeypatch):
    with Ray(monkeypatch) as cluster:
        cluster.start(sweeps.environment)
        sweeps.prefix = cluster.head.prefix(sweeps.project.folder)
        yield cluster


def assert_resumed(project, count):
    lost = [record for record in attempts(project) if record.get("reason") == "its node or worker died"]
    resumed = [run for run in rla.runs(project.root) if manifest(run)["attempt"] > 1]
    assert len(lost) >= count == len(resumed)
    assert all('"resume_after_line":10}' in (run.log_dir / "metrics.jsonl").read_text() for run in resumed)


def test_trials_of_a_killed_node_go_on_elsewhere(project, sweeps, ray):
    project.script(WITH_START)
    first = ray.add_node()
    sweeps.hold.touch()
    launcher = sweeps.start(*ON_RAY)
    sweeps.wait_for_step(runs=2)
    wait_until(lambda: sorted(record["status"] for record in attempts(project)) == ["queued", "running", "running"])
    first.kill()
    sweeps.hold.unlink()
    ray.add_node()
    assert "3 finished" in finish(launcher)
    assert_resumed(project, 2)
    sweeps.assert_as_undisturbed(*GRID)


def test_the_remote_carries_runs_between_nodes_that_share_no_files(project, sweeps, ray, tmp_path):
    remote = {"remote_data_root": str(tmp_path / "remote"), "file_transfer_protocol": "local", "interval_seconds": 0.3}
    project.write("rla_config.yaml", "REMOTE_SETTING: " + json.dumps(remote | {"password": PASSWORD}))
    project.script(
        f"{WITH_START}\nprint(open('rla_config.yaml').read())\nassert not os.listdir({str(project.folder)!r})\n"
        "Path('model.txt').write_text('weights')"
    )
    (scratch := tmp_path / "scratch").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(scratch))
        first = ray.add_node(private_folders=[project.folder, scratch])
        sweeps.hold.touch()
        launcher = sweeps.start(*ON_RAY)
        sweeps.wait_for_step(runs=2)
        wait_until(lambda: len(list(tmp_path.glob("remote/checkpoint/*/*/*/*/*/checkpoint-9.rla.json"))) == 2)
        first.kill()
        sweeps.hold.unlink()
        ray.add_node(private_folders=[project.folder, scratch])
    assert "3 finished" in finish(launcher)
    assert_resumed(project, 2)
    assert all(list(run.results_dir.rglob("model.txt")) for run in rla.runs(project.root))
    stored = files_under(project.root) | files_under(tmp_path / "remote")
    assert any(b"remote_data_root" in data for name, data in stored.items() if name.endswith("output.log"))
    assert not [name for name, data in stored.items() if PASSWORD.encode() in data]
    shutil.rmtree(tmp_path / "remote")
    sweeps.assert_as_undisturbed(*GRID)
