import json

import psutil
import pytest

import rla
from tests.support import PASSWORD, files_under, wait_until
from tests.sweep.clusters import Ray
from tests.sweep.searches import SCRIPT, SEARCH, assert_found_once
from tests.sweep.trials import WITH_START, attempts, finish

GRID = ["--grid", "lr=0.1,0.2"]


@pytest.fixture
def ray(sweeps, monkeypatch, tmp_path):
    (tmp_path / "scratch").mkdir()
    with Ray(monkeypatch) as cluster:
        cluster.start(sweeps.environment | {"TMPDIR": str(tmp_path / "scratch")})
        sweeps.prefix = cluster.head.prefix(sweeps.project.folder)
        yield cluster


def test_trials_of_a_killed_node_go_on_elsewhere_with_or_without_shared_files(project, sweeps, ray, tmp_path):
    """Two sweeps share the cluster, which is slow to start. The nodes see the root of one, and not the project."""
    shared, hidden = tmp_path / "shared", [project.folder, tmp_path / "scratch"]
    remote = {"remote_data_root": str(tmp_path / "remote"), "file_transfer_protocol": "local", "interval_seconds": 0.3}
    project.write("private.yaml", "REMOTE_SETTING: " + json.dumps(remote | {"password": PASSWORD}))
    project.script(f"""{WITH_START}
if sys.argv[0] == "apart.py":
    print(open("private.yaml").read())
    api_key = "madeUp1key"
    assert api_key.endswith("key")
    assert not os.listdir({str(project.folder)!r})
    Path("model.txt").write_text("weights")
""")
    project.write("apart.py", (project.folder / "train.py").read_bytes())
    with_shared_root = [*GRID, "--backend", "ray", "--root", shared, "--option", "simulator=1"]
    with_remote = [*GRID, "--backend", "ray", "--config", "private.yaml"]

    def statuses():
        return sorted(record["status"] for record in attempts(shared))

    sweeps.hold.touch()
    launcher = sweeps.start(*with_shared_root)
    apart = sweeps.start(*with_remote, command=["apart.py"])
    first = ray.add_node(hidden)
    sweeps.wait_for_step(runs=1, root=shared)
    sweeps.wait_for_step(runs=2)  # they come home while they run
    wait_until(lambda: len(list(tmp_path.glob("remote/checkpoint/*/*/*/*/*/checkpoint-9.rla.json"))) == 2)
    wait_until(lambda: statuses() == ["queued", "running"])
    first.kill()
    ray.add_node(hidden)
    wait_until(lambda: len(sweeps.starts()) == 6 and statuses() == ["interrupted", "queued", "running"], 200)

    assert "2 interrupted" in sweeps.rla("sweep", "cancel", "--root", shared)
    finish(launcher, status=1)
    (launcher_itself,) = psutil.Process(apart.pid).children()  # of nsenter
    launcher_itself.kill()
    apart.wait()
    sweeps.hold.unlink()
    for again in [sweeps.start(*with_shared_root), sweeps.start(*with_remote, command=["apart.py"])]:
        assert "2 finished" in finish(again)
    for root, count in ((shared, 1), (project.root, 2)):
        assert [record.get("reason") for record in attempts(root)].count("its node or worker died") == count
        records = [(run.log_dir / "metrics.jsonl").read_text() for run in rla.runs(root)]
        assert sum('"resume_after_line":10}' in record for record in records) >= count

    assert all(list(run.results_dir.rglob("model.txt")) for run in rla.runs(project.root))
    stored = files_under(project.root) | files_under(tmp_path / "remote")
    assert any(b"remote_data_root" in data for name, data in stored.items() if name.endswith("output.log"))
    assert not [name for name, data in stored.items() if PASSWORD.encode() in data or b"madeUp1key" in data]
    sweeps.assert_as_undisturbed(*GRID)
    assert sweeps.histories(shared) == sweeps.histories()

    # A search, whose runs come home through the remote.
    project.script(SCRIPT)
    search = [*SEARCH, "--backend", "ray", "--config", "private.yaml", "--root", "searched", "--jobs", 3]
    project.write(
        "private.yaml", "REMOTE_SETTING: " + json.dumps(remote | {"remote_data_root": str(tmp_path / "more")})
    )
    sweeps.hold.touch()
    launcher = sweeps.start(*search)
    sweeps.wait_for_step(runs=2, root=project.folder / "searched")
    psutil.Process(launcher.pid).children()[0].kill()
    launcher.wait()
    sweeps.hold.unlink()
    sweeps.run(*search)
    assert_found_once(sweeps, project.folder / "searched")
