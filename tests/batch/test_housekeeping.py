"""Removing or moving some runs of a batch leaves the others whole."""

import os
import random
import shutil
from pathlib import Path

import pytest

import rla
from rla.analysis.housekeeping import entries, relocation
from tests.batch.stored import assert_whole, batches_in, command, train
from tests.cli.mishaps import IS_THOROUGH, kill_points, save_root, stored_files


@pytest.fixture(autouse=True)
def without_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def assert_all_whole():
    for root in filter(os.path.isdir, ("runs", "runs/arc")):
        runs = rla.runs(root)
        for run in runs:
            assert_whole(run)
        # No batch is left without runs.
        assert len(batches_in(root)) == len({run.checkpoint_dir for run in runs})


def test_the_batch_leaves_with_its_last_run_and_returns_with_its_first():
    first, *others = (run.record_date for run in train(stop_at=4))
    before = stored_files()
    output = command("rm", first, "--yes")
    assert "stay for its 2 other runs" in output and "It is unfinished" in output
    assert_all_whole()
    assert "go with them" in command("rm", *others, "--yes")
    assert stored_files() == {}
    command("restore", entries.entries(Path("runs").absolute())[0].folder.name)
    assert len(rla.runs("runs")) == 1
    assert_all_whole()
    command("restore")
    assert stored_files() == before


def test_a_start_in_an_emptied_task_begins_anew():
    moved = train(stop_at=4)[0]
    command("mv", moved.record_date, "--to", "other", "--yes"), command("rm", "--task", "task", "--yes")
    assert batches_in() == ["other"]
    assert [run.resumes for run in train()] == [[]] * 3
    assert_all_whole()


def test_a_copy_has_a_batch_of_its_own_and_a_resume_leaves_it_alone():
    copied = train(stop_at=4)[0].record_date
    assert "copied for them" in command("mv", copied, "--to", "other", "--copy", "--yes")
    command("rm", "--task", "task", copied, "--yes")
    train()
    command("rm", "--task", "other", "--yes"), command("restore")
    assert [run.checkpoints()[-1] for run in rla.runs("runs")] == [3, 5, 5]
    assert_all_whole()


def test_two_states_of_a_batch_are_not_mixed_up_in_the_archive():
    command("archive", train(stop_at=4)[0].record_date, "--yes")
    train()
    before = stored_files()
    output = command("archive", "--task", "task", "--yes", status=1)
    assert "another state" in output and stored_files() == before
    command(*output.partition(": rla ")[2].split(), "--yes"), command("archive", "--task", "task", "--yes")
    assert len(rla.runs("runs/arc")) == 3
    assert_all_whole()


def test_nothing_of_a_live_batch_is_touched():
    def try_all(runs, step):
        # As during a resume, before the batch has told its runs.
        stored = rla.runs("runs")[0]
        manifest = stored.log_dir / "run.json"
        manifest.write_text(manifest.read_text().replace('"running"', '"interrupted"'))
        for words in (["rm"], ["archive", "--copy"], ["mv", "--to", "other"], ["repair"]):
            assert "still running" in command(*words, stored.record_date, "--yes", status=1)

    assert len(train(stop_at=1, each_step=try_all)) == 3


def test_a_run_that_is_restored_during_the_question_keeps_the_batch(project):
    command("rm", train()[0].record_date, "--yes")
    plan = relocation.plan_removal(project.root, rla.runs("runs"))
    command("restore"), plan.carry_out()
    assert_whole(project.only_run())


def test_a_batch_whose_runs_were_deleted_by_hand_can_be_removed():
    runs = train()
    for folder in Path("runs").glob("*/task/2*"):
        shutil.rmtree(folder)
    assert "without runs" in command("rm", "--task", "task", "--yes")
    assert stored_files() == {}
    command("restore"), command("rm", runs[0].batch["record_date"], "--yes")
    assert stored_files() == {}


def test_repair_looks_at_the_shared_chunks_once(monkeypatch):
    from rla.analysis.housekeeping import chunks

    runs, checked = train(), []
    monkeypatch.setattr(chunks, "find_damage", lambda run: checked.append(run.checkpoint_dir) or [])
    command("repair", "--task", "task", "--yes")
    assert checked == [runs[0].checkpoint_dir]
    assert_all_whole()


@pytest.mark.parametrize("seed", range(150) if IS_THOROUGH else (1, 80, 98))
def test_any_commands_keep_all_runs_whole_and_can_be_undone_in_any_order(seed):
    chance = random.Random(seed)
    train(stop_at=2, size=4)
    before, is_in_order = stored_files(), seed % 2

    def restore(entry):
        output = command("restore", entry.folder.name, status=None)
        assert "Undid" in output or (not is_in_order and "Restore the later entry" in output)

    for _ in range(7):
        runs, done = rla.runs("runs"), entries.entries(Path("runs").absolute())
        chosen = [run.record_date for run in chance.sample(list(runs), chance.randint(bool(runs), len(runs)))]
        tasks = {"task", "a", "b"} - {run.task for run in runs if run.record_date in chosen}
        moves = [["mv", "--to", task] for task in sorted(tasks)]
        if chosen and (not done or chance.random() < 0.7):
            command(*chance.choice([["rm"], ["archive"], *moves]), *chosen, "--yes")
        else:
            restore(done[-1] if is_in_order else chance.choice(done))
        assert_all_whole()
    for entry in reversed(entries.entries(Path("runs").absolute())):
        restore(entry)
        assert_all_whole()
    assert not is_in_order or stored_files() == before


@pytest.mark.parametrize("case", ["archive again", "undo the archiving", "restore again"])
def test_a_command_that_copies_the_batch_survives_a_kill(case):
    first, second = (run.record_date for run in train(stop_at=1, size=2))
    words = ["archive", first, "--yes"]
    if case == "restore again":
        command("rm", second, "--yes"), command(*words)
        words = ["restore", entries.entries(Path("runs").absolute())[0].folder.name]
    before = stored_files()
    save_root(), command(*words)
    after = stored_files()
    for _ in kill_points(words, every=67):
        for run in rla.runs("runs"):
            assert_whole(run)
        if case.endswith("again"):
            command(*words, status=None)
        elif entries.entries(Path("runs").absolute()):
            command("restore")
        assert stored_files() == (after if case.endswith("again") else before)
