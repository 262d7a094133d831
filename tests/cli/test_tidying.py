import errno
import json
import os
import shutil
from pathlib import Path

import pytest

import rla
from rla.analysis.housekeeping import relocation, transfer
from rla.errors import RunIsLiveError
from tests.analysis.building import OldRun, cli, logged
from tests.support import QUIET, edit_manifest, files_under, steps_in_every_view


def stored_files():
    return {name: data for name, data in files_under("runs").items() if not name.startswith(".")}


def left(root="runs"):
    return [(run.task, run.step) for run in rla.runs(root)]


@pytest.fixture
def before():
    """Three runs, with a file in each of their directories."""
    old = OldRun("time-step,y\n50,1\n", task="task").pickled({})
    (old.folder("checkpoint") / "checkpoint-5.pt").write_text("weights")
    for step in (10, 100):
        with rla.start("task") as run:
            run.log({"y": 1.0}, step=step), run.checkpoint()
        for folder in (run.code_dir, run.results_dir, run.tmp_data_dir):
            (folder / "file").write_text("kept")
    edit_manifest(run, status="failed")
    return stored_files()


def test_rm_previews_and_asks(before):
    assert "Say which runs" in cli("rm", "-y", status=2).stderr
    for options in ({"answer": "n\n"}, {"answer": ""}):
        assert "3 runs" in cli("rm", "--task", "task", status=1, **options).stdout
    assert "dry run" in cli("rm", "--task", "task", "--dry-run", "-y").stdout
    assert stored_files() == before and not Path("runs/.rla-trash").exists()
    cli("rm", "--task", "task", answer="y\n")
    assert stored_files() == {} and not Path("runs/log/task/2022").exists()
    cli("restore")
    assert stored_files() == before and "is empty" in cli("trash").stdout


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        (["--status", "failed"], [50, 10]),
        (["--fewer-steps", 100], [100]),
        (["--fewer-steps", 50], [50, 100]),
        (["latest"], [50, 10]),
    ],
)
def test_rm_by_status_steps_or_name(before, options, steps):
    cli("rm", *options, "-y")
    assert [step for _, step in left()] == steps


def test_a_run_whose_steps_cannot_be_read_does_not_count_as_short():
    OldRun("y\n1\n")
    assert "nothing is removed" in cli("rm", "--fewer-steps", 5, "-y").stdout and len(left()) == 1


def test_mv_takes_every_directory_and_the_run_still_works(before):
    cli("mv", "--task", "task", "--to", "atari/pong", "-y")
    assert stored_files() == {name.replace("/task/", "/atari/pong/"): data for name, data in before.items()}
    run = rla.runs("runs", "atari/pong")[-1]
    assert (
        run.task == "atari/pong"
        and rla.Tester.load_tester(run.record_date, run.task, "runs").load_checkpoint()[0] == 100
    )
    cli("restore")
    assert stored_files() == before
    assert "cannot be a task name" in cli("mv", "latest", "--to", "../out", "-y", status=1).stderr


def test_archive_moves_or_copies_into_a_root_of_its_own(before):
    cli("archive", "latest", "-y")
    assert (left(), left("runs/arc")) == ([("task", 50), ("task", 10)], [("task", 100)])
    cli("restore"), cli("archive", "--date", "*", "--copy", "-y")
    assert stored_files() == before | {f"arc/{name}": data for name, data in before.items()}
    assert "same record date" in cli("archive", "latest", "-y", status=1).stderr


def test_live_runs_are_refused(before):
    commands = [["rm"], ["archive"], ["mv", "--to", "other"], ["repair"]]
    with rla.start("task"):
        for command in commands:
            assert "still running" in cli(*command, "--task", "task", "-y", status=1).stderr
    with (rla.runs("runs")[0].log_dir / "progress.csv").open("a"):
        assert "still running" in cli("rm", "--date", "2022", "-y", status=1).stderr
    assert len(left()) == 4


def test_a_run_resumed_meanwhile_is_neither_removed_nor_moved_back(before):
    plan = relocation.plan_removal(Path("runs").absolute(), rla.runs("runs")[-1:])
    with rla.start("task", resume="auto") as run, pytest.raises(RunIsLiveError):
        plan.carry_out()
    cli("mv", "latest", "--to", "other", "-y")
    with rla.start("other", resume=run.record_date):
        assert "still running" in cli("restore", status=1).stderr


def test_entries_are_restored_in_a_safe_order_and_overwrite_nothing(before):
    cli("mv", "latest", "--to", "other", "-y"), cli("rm", "latest", "-y")
    moved, removed = json.loads(cli("trash", "--json").stdout)
    assert "later entry first" in cli("restore", moved["entry"], status=1).stderr
    cli("restore", removed["entry"])
    cli("mv", "latest", "--to", "task", "--copy", "-y")
    assert "would be overwritten" in cli("restore", status=1).stderr
    cli("rm", "--task", "other", "-y"), cli("trash", "--empty", answer="n\n", status=1), cli("trash", "--empty", "-y")
    assert stored_files() == before and list(files_under("runs/.rla-trash")) == [".lock"]


def test_a_failure_half_way_changes_nothing(before):
    Path("runs/checkpoint/other").write_text("in the way")
    cli("mv", "--task", "task", "--to", "other", "-y", status=1)
    assert files_under("runs") == before | {"checkpoint/other": b"in the way", ".rla-trash/.lock": b""}


def test_a_kill_half_way_can_be_restored(before, project):
    project.script("""
        from rla.cli import main
        rename, calls = os.rename, iter(range(100))
        os.rename = lambda *paths: os._exit(9) if next(calls) == 5 else rename(*paths)
        main(["rm", "--task", "task", "-y"])
    """).run(status=9)
    assert stored_files() != before
    cli("restore")
    assert stored_files() == before


def test_directories_on_another_disk_move_too(before, monkeypatch):
    def rename(source, target, real=os.rename):
        if Path(source).parent != Path(target).parent:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        real(source, target)

    monkeypatch.setattr(transfer.os, "rename", rename)
    cli("rm", "--task", "task", "-y")
    assert stored_files() == {}
    cli("restore")
    assert stored_files() == before


def test_an_altered_entry_moves_nothing_out_of_the_root(before):
    cli("rm", "latest", "-y")
    (file,) = Path("runs/.rla-trash").glob("*/moves.json")
    file.write_text(file.read_text().replace('"log/task', '"../outside'))
    assert "was altered" in cli("restore", status=1).stderr and not Path("outside").exists()


def test_repair_rebuilds_every_view_and_keeps_an_edited_one():
    with rla.start("task", config=QUIET) as live:
        for step in range(3):
            live.log({"y": float(step)})
    old = OldRun("time-step,y\n0,1\n")
    (live.log_dir / "progress.csv").write_text("my edits")
    (live.log_dir / "progress.json").unlink(), shutil.rmtree(live.log_dir / "tb"), edit_manifest(live, summary={})
    assert "1 file came out different" in cli("repair", "-y").stdout
    assert steps_in_every_view(rla.runs("runs")[-1], "y") == [0, 1, 2] and os.listdir(old.log) == ["progress.csv"]
    assert "different" not in cli("repair", "-y").stdout
    cli("restore")
    assert (live.log_dir / "progress.csv").read_text() == "my edits"


def test_runs_of_a_merged_root_that_share_a_time_stay_apart():
    OldRun("time-step,y\n1,1\n", "_a_&seed=1").pickled({"seed": 1})
    other = OldRun("time-step,y\n2,1\n", "_b_&seed=2").pickled({"seed": 2})
    logged()
    cli("rm", "--where", "seed == 1", "-y")
    assert other.archive.exists() and left() == [("old", 2), ("task", 0)]
