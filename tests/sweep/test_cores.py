import os

import psutil
import pytest

from rla.sweep import cores
from tests.sweep.trials import attempts


def test_a_sweep_under_taskset_runs_as_many_trials_as_it_has_cores(project, sweeps):
    # With more than one at a time, the second would be claimed while the first sleeps.
    project.write("job.sh", "sleep 0.3")
    sweeps.prefix = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    sweeps.rla("sweep", "--name", "s", "--seeds", 2, "--cpus-per-trial", 1, "--", "sh", "job.sh")
    first, second = sorted(attempts(project.root), key=lambda attempt: attempt["start"])
    assert first["end"] <= second["start"]


V1 = "4:memory:/other\n3:cpu,cpuacct:/docker/a\n0::/\n"


@pytest.mark.parametrize(
    ("groups", "kind", "top", "files", "expected"),
    [
        ("0::/\n", "cgroup2", "/", {"cpu.max": "400000 100000\n"}, 4),
        ("0::/\n", "cgroup2", "/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", "cgroup2", "/", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", "cgroup2", "/", {"cpu.max": "12800000 100000\n"}, 64),
        ("0::/pod/a\n", "cgroup2", "/", {"pod/cpu.max": "250000 100000\n", "pod/a/cpu.max": "max 100000\n"}, 3),
        ("0::/pod/a\n", "cgroup2", "/", {"pod/b/cpu.max": "100000 100000\n"}, 64),
        (V1, "cgroup", "/docker/a", {"cpu.cfs_quota_us": "100000\n", "cpu.cfs_period_us": "50000\n"}, 2),
        (V1, "cgroup", "/", {"docker/a/cpu.cfs_quota_us": "300000\n", "docker/a/cpu.cfs_period_us": "100000\n"}, 3),
        (V1, "cgroup", "/docker/a", {"cpu.cfs_quota_us": "-1\n", "cpu.cfs_period_us": "100000\n"}, 64),
        ("", "tmpfs", "/", {}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, groups, kind, top, files, expected):
    mount = tmp_path / "control groups"
    for name, text in files.items():
        (mount / name).parent.mkdir(parents=True, exist_ok=True)
        (mount / name).write_text(text)
    escaped = str(mount).replace(" ", r"\040")
    (tmp_path / "cgroup").write_text(groups)
    (tmp_path / "mountinfo").write_text(f"37 36 0:33 {top} {escaped} rw,relatime shared:9 - {kind} {kind} rw\n")
    monkeypatch.setattr(cores, "_PROCESS", tmp_path)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda process: list(range(64)))
    assert cores.usable_cores() == expected
