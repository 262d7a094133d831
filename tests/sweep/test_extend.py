"""`rla sweep extend` on sweeps that are no searches."""

import shlex

import pytest

from tests.sweep.test_search import sweep


@pytest.fixture
def ran(project, tmp_path):
    """Takes the arguments of the trials that have run since it was last called."""
    log = tmp_path / "ran"
    project.write("job.sh", f'echo "$@" >> {shlex.quote(str(log))}\n')

    def take():
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return sorted(lines)

    return take


def test_seeds_and_values_are_added_and_nothing_is_repeated(project, sweeps, ran):
    sweeps.rla("sweep", "--grid", "lr=1,2", "--grid", "act=a", "--seeds", 1, "-j", 2, "--", "sh", "job.sh")
    assert len(ran()) == 2
    for _ in range(2):
        output = sweeps.rla("sweep", "extend", "job", "--seeds", 2, "--grid", "lr=3")
    assert "has all of that already" in output and "6 finished" in output
    assert ran() == [f"--lr {lr} --act a --seed {seed}" for lr, seed in ("11", "21", "30", "31")]
    assert "does not vary gamma" in sweep("extend", "--grid", "gamma=1", status=1)
    assert "is no search" in sweep("extend", "--budget", 9, status=1)
    assert "is no search" in sweep("best", status=1)
    assert "another command" in sweep("extend", "job", "--", "sh", "other.sh", status=1)
    assert "100,000" in sweep("extend", "--seeds", 50_000, status=1)


def test_samples_and_listed_settings_are_added_as_a_larger_launch_would_have_them(project, sweeps, ran):
    common = ["--random", "lr=uniform(0,1)", "--sample-seed", 4, "--style", "hydra", "--trial", "a=1,b=2"]
    sweeps.rla("sweep", *common, "--samples", 1, "--", "sh", "job.sh")
    added = ["--samples", 3, "--trial", "a=5", "--dry-run"]
    extended, larger = sweep("extend", *added), sweep(*common, *added, "--", "sh", "job.sh")
    assert sorted(extended.splitlines()) == sorted(larger.splitlines()) and "6 trials, 5 not finished" in larger


def planned(*options):
    lines = sweep("extend", *options, "--dry-run").splitlines()
    return [line.partition("job.sh ")[2] for line in lines if " queued " in line]


def test_a_listed_setting_keeps_the_axes_that_it_does_not_name(ran):
    sweep("--trial", "a=1,b=2", "--grid", "lr=1", "--grid", "gamma=1", "--", "sh", "job.sh")
    assert planned("--trial", "lr=5", "--trial", "gamma=7", "--trial", "a=3,lr=4") == [
        "--a 1 --b 2 --lr 5 --gamma 1",
        "--a 1 --b 2 --lr 1 --gamma 7",
        "--a 3 --lr 4 --gamma 1",
    ]
    sweep("extend", "--trial", "lr=5")
    assert planned("--trial", "gamma=7") == [f"--a 1 --b 2 --lr {lr} --gamma 7" for lr in (1, 5)]


def test_a_value_in_another_spelling_is_not_run_again(ran):
    sweep("--grid", "lr=1e-3", "--grid", "clip=True", "--", "sh", "job.sh")
    assert "already, as 1e-3" in sweep("extend", "--grid", "lr=0.001", status=1)
    assert "already, as True" in sweep("extend", "--trial", "clip=yes", status=1)
    assert len(planned("--grid", "lr=1e-3,1,sNaN", "--grid", "clip=1")) == 5


def test_a_sweep_without_recorded_settings_is_extended_in_its_own_style_and_place(project, sweeps, ran, monkeypatch):
    sweeps.rla("sweep", "--grid", "lr=1", "--style", "hydra", "--root", project.root, "--", "sh", "job.sh")
    (settings,) = project.root.glob("sweeps/job/launches/*.settings")
    settings.unlink()
    assert "the script's own seed" in sweeps.rla("sweep", "extend", "--seeds", 1)
    assert ran() == ["lr=1", "lr=1 seed=0"]
    monkeypatch.chdir(project.folder.parent)
    assert f"typed in {project.folder}" in sweep("extend", "--root", project.root, status=1)
