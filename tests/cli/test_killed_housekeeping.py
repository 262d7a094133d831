"""Each command is killed before each of its changes to a file, and then typed again or undone."""

import json
import os
import shutil
import threading
from pathlib import Path

import pytest
from RLA.easy_log.log_tools import MigrateLogTool

import rla
from rla.analysis.housekeeping import entries
from rla.errors import StorageError
from rla.store import departures
from rla.store.departures import half_moved
from tests.analysis.building import cli
from tests.cli.mishaps import (
    ROOT,
    build_root,
    delete_short_runs,
    invoke,
    kill_points,
    killed,
    link_checkpoints_to_another_disk,
    reset_root,
    save_root,
    state,
    stored_files,
)
from tests.support import files_under, steps_in_every_view


@pytest.fixture
def dates(monkeypatch):
    # No test here cuts the power, and waiting for the disk would take most of their time.
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    link_checkpoints_to_another_disk(monkeypatch)
    found = build_root()
    save_root()
    return found


def migrate():
    MigrateLogTool("runs", "task", "2022/*", "paper").migrate_log(skip_ask=True)


def assert_each_run_is_whole_or_hidden():
    for log in ROOT.glob("**/log/**/[0-9]*_/run.json"):
        if ".rla-trash" not in log.parts:
            assert Path(str(log.with_name("weights")).replace("/log/", "/checkpoint/")).exists()


def assert_typing_again_finishes(command, every=1):
    save_root()
    assert invoke(command)[0] == 0
    expected = state()
    for point in kill_points(command, every):
        assert_each_run_is_whole_or_hidden()
        status, output = invoke(command)
        assert status == 0, (point, output)
        assert state() == expected, point


def stop_half_way(command):
    """Until a run's log directory and its checkpoints have parted."""
    reset_root()
    assert killed(command, lambda: any(ROOT.glob("checkpoint/**/*.scrap")))


@pytest.mark.parametrize(
    ("command", "every"),
    [
        (["rm", "latest", "-y"], 1),
        (["mv", "--where", "lr < 3 and max(y) == 1 and status == 'failed'", "--to", "atari/pong", "-y"], 3),
        (["archive", "--date", "2022", "-y"], 3),
        (["archive", "latest", "--copy", "-y"], 3),
        (delete_short_runs, 7),
        (migrate, 7),
    ],
    ids=["rm", "mv", "archive", "copy", "DeleteLogTool", "MigrateLogTool"],
)
def test_a_killed_command_finishes_when_typed_again(dates, command, every):
    assert_typing_again_finishes(command, every)


@pytest.mark.parametrize("command", [["rm"], ["mv", "--to", "other"]], ids=["rm", "mv"])
def test_a_killed_restore_finishes_and_undoes_no_second_entry(dates, command):
    cli("rm", "--date", "2022", "-y"), cli(*command, "latest", "-y")
    assert_typing_again_finishes(["restore"], every=3)


def test_a_killed_emptying_finishes_and_keeps_what_an_earlier_version_removed_away(dates):
    cli("rm", "latest", "-y"), cli("mv", "latest", "--to", "other", "-y")
    shutil.rmtree(ROOT / departures.DEPARTURES_FOLDER)
    assert_typing_again_finishes(["trash", "--empty", "-y"], every=2)
    assert list(files_under(ROOT / ".rla-trash")) == [".lock"]
    assert departures.departures(ROOT) == {
        ("task", dates[2]): ("removed", "the trash"),
        ("task", dates[1]): ("moved", "other"),
    }


def test_a_killed_command_can_be_undone_instead(dates):
    before = stored_files()
    for point in kill_points(["rm", "latest", "-y"], every=3):
        status, output = invoke(["restore"])
        assert status == 0 or "is empty" in output
        assert stored_files() == before and not half_moved(ROOT) and not departures.departures(ROOT), point


def test_an_edited_view_outlasts_a_killed_repair_and_a_killed_restore(dates):
    for run in rla.runs("runs")[-2:]:
        (run.log_dir / "progress.csv").write_text(f"edits of {run.record_date}")
    command = ["repair", "--where", "status == 'failed'", "--view", "csv", "-y"]
    edited = stored_files()
    assert_typing_again_finishes(command)
    for point in kill_points(command, every=2):
        invoke(["restore"])
        assert stored_files().items() >= edited.items(), point
    assert_typing_again_finishes(["restore"])
    assert stored_files() == edited


def test_every_view_is_right_after_a_killed_repair(dates):
    cli("repair", "latest", "--view", "tensorboard", "-y"), save_root()
    for _ in kill_points(["repair", "latest", "-y"], every=5):
        cli("repair", "latest", "-y")
        assert steps_in_every_view(rla.runs("runs")[-1], "y") == [2]
        assert not list(ROOT.rglob("*.rla-tmp"))


def test_edits_before_and_after_a_killed_repair_are_both_kept(dates):
    view = rla.runs("runs")[-1].log_dir / "progress.csv"
    view.write_text("first")
    assert killed(["repair", "latest", "-y"], lambda: view.read_text() != "first")
    view.write_text("second")
    cli("repair", "latest", "-y")
    for text in ("second", "first"):
        cli("restore")
        assert view.read_text() == text
    assert [file.read_text() for file in view.parent.glob("progress.csv.before-restore-*")] == ["second"]


def test_a_half_moved_run_is_told_of_and_left_alone(dates):
    before = stored_files()
    stop_half_way(["mv", dates[2], "--to", "other", "-y"])
    assert set(half_moved(ROOT)) == {("task", dates[2]), ("other", dates[2])}
    listing = cli("ls")
    assert dates[2] not in listing.stdout and f"`rla mv {dates[2]} --to other` was stopped" in listing.stderr
    assert "unfinished stays" in cli("trash", "--empty", "-y", status=1).stderr
    assert "(unfinished)" in cli("trash").stdout
    half_way = stored_files()
    assert "dry run" in cli("mv", dates[2], "--to", "other", "--dry-run").stdout
    cli("mv", dates[2], "--to", "other", answer="n\n", status=1)
    cli("rm", dates[2], "-y", status=1)
    assert stored_files() == half_way
    cli("restore")
    assert stored_files() == before


def test_a_half_moved_run_is_not_started_anew(dates):
    stop_half_way(["mv", "latest", "--to", "other", "-y"])
    for task in ("task", "other"):
        with pytest.raises(StorageError, match="rla mv latest --to other"):
            rla.start(task, {"lr": 2}, resume="auto")
    cli("mv", "latest", "--to", "other", "-y")
    with rla.start("other", {"lr": 2}, resume="auto") as run:
        assert run.record_date == dates[2]


def test_another_choice_of_runs_finishes_the_killed_command_first(dates):
    cli("mv", "--date", "*", "--to", "other", "-y")
    expected = stored_files()
    stop_half_way(["mv", "latest", "--to", "other", "-y"])
    cli("mv", "--date", "*", "--to", "other", "-y")
    assert stored_files() == expected


def test_a_part_that_a_run_gained_after_the_kill_moves_with_it(dates):
    log = rla.runs("runs")[-1].log_dir
    assert killed(["rm", "latest", "-y"], lambda: half_moved(ROOT))
    (results := Path(str(log).replace("/log/", "/results/"))).mkdir(parents=True)
    (results / "plot").write_text("new")
    cli("rm", "latest", "-y")
    assert not results.exists()
    cli("restore")
    assert (results / "plot").read_text() == "new"


def test_nothing_is_overwritten_that_appeared_after_the_kill(dates):
    log = rla.runs("runs")[-1].log_dir
    stop_half_way(["mv", "latest", "--to", "other", "-y"])
    Path(str(log).replace("/task/", "/other/")).mkdir(parents=True, exist_ok=True)
    before = stored_files()
    assert "would be overwritten" in cli("mv", "latest", "--to", "other", "-y", status=1).stderr
    assert stored_files() == before


def test_a_run_that_is_resumed_at_the_last_moment_stays(dates, monkeypatch):
    started = []

    def record(*arguments, real=departures.record):
        started.append(rla.start("task", resume=dates[2]))
        real(*arguments)

    monkeypatch.setattr(departures, "record", record)
    assert "just been resumed" in cli("rm", "latest", "-y", status=1).stderr
    with started[0] as run:
        run.log({"y": 2.0}, step=7)
    assert rla.runs("runs")[-1].step == 7 and "is empty" in cli("trash").stdout


def test_commands_take_turns(dates):
    waiting = threading.Thread(target=delete_short_runs)
    with entries.locking(ROOT.absolute()):
        waiting.start()
        waiting.join(0.5)
        assert len(rla.runs("runs")) == 4
    waiting.join()
    assert len(rla.runs("runs")) == 3


def test_entries_of_an_earlier_version_list_and_restore(dates):
    before = stored_files()
    log = rla.runs("runs")[-1].log_dir.relative_to(ROOT.absolute())
    edited = rla.runs("runs")[-2].log_dir.relative_to(ROOT.absolute()) / "progress.csv"
    removal, repair = Path(".rla-trash/20260101-000000-000000"), Path(".rla-trash/20260102-000000-000000")
    os.renames(ROOT / log, ROOT / removal / log)
    moves = [[log.as_posix(), (removal / log).as_posix()]]
    held = {"format_version": 1, "command": "rm", "runs": [f"task {dates[2]}"], "replaces": False, "moves": moves}
    (ROOT / removal / "moves.json").write_text(json.dumps(held))
    # Its repair, when killed, left the old view and no list.
    (ROOT / repair / edited).parent.mkdir(parents=True)
    (ROOT / repair / edited).write_text("my edits")
    assert [entry["command"] for entry in json.loads(cli("trash", "--json").stdout)] == ["rm", "repair"]
    cli("restore"), cli("restore")
    assert stored_files() == before | {edited.as_posix(): b"my edits"}
