"""The runs of `rla.start_many` travel with their batch."""

import json
import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import psutil
import pytest

import rla
from rla.errors import CheckpointNotFoundError
from rla.sync import mirror, state
from rla.sync.transports.local import LocalTransport
from tests.batch.stored import SCRIPT, assert_whole, batches_in, train
from tests.support import files_under, wait_until


def assert_usable(root):
    """No checkpoint is ahead of a run's rows, and no final status ahead of the last checkpoint."""
    receipts = list(Path(root).glob("checkpoint/task/rla-batch/*/*/*/*/checkpoint-*.json"))
    newest = max((int(re.search(r"-(\d+)\.", file.name)[1]) for file in receipts), default=-1)
    records = list(Path(root).glob("log/task/2*/*/*/*/metrics.jsonl"))
    assert newest < 0 or [len(file.read_bytes().splitlines()) > newest for file in records] == [True] * 3
    for file in Path(root).glob("log/task/**/run.json"):
        assert json.loads(file.read_bytes())["status"] != "finished" or newest == 5


@pytest.mark.parametrize("remote", ["local", "pyftpdlib"], indirect=True)
def test_a_batch_goes_once_with_its_runs_and_a_pulled_one_resumes(remote, capsys):
    runs = train(stop_at=3)
    copies = [line for line in remote.rla("push", "--dry-run").splitlines() if line.startswith("  copy")]
    assert len(copies) == len(set(copies)) and not remote.root.exists()
    output = remote.rla("push")
    assert "and 2 more runs of its batch" in output and "3 of 3 runs" in output and "rla-batch" not in output
    remote.assert_mirrors()

    output = remote.rla("pull", "--root", "copy", "--task", "task", "--date", runs[1].record_date)
    assert "only 1 of its 3 runs" in output
    assert_whole(rla.runs("copy")[0])
    assert "note" not in remote.rla(*shlex.split(output.partition("run: rla ")[2].splitlines()[0]))
    for run in train(root="copy"):
        assert_whole(run)
        assert (run.status, run.resumes) == ("finished", [{"step": 2, "problems": []}])
    assert "cannot be found" not in capsys.readouterr().err


def test_a_pull_tells_of_runs_that_the_batch_went_on_without(remote):
    runs = train(stop_at=3)
    remote.rla("push")
    remote.rla("pull", "--root", "copy", "--task", "task", "--date", runs[1].record_date)
    train(root="copy")
    remote.rla("push", "--root", "copy")
    output = remote.rla("pull")
    assert f"the batch went on without {runs[0].record_date}, {runs[2].record_date}," in output
    for run in train(resume=runs[0].record_date):
        assert_whole(run)
    assert "went on without" not in remote.rla("pull")


def test_the_target_is_usable_after_every_rename_though_the_batch_goes_on_meanwhile(remote, monkeypatch):
    """The source jumps to its next state whenever the last run has been carried over."""
    states = []

    def keep(runs=None, step=None):
        states.append(shutil.copytree("live", f"state-{len(states)}"))

    last = train(root="live", each_step=lambda runs, step: step in (0, 3) and keep())[-1]
    keep(), shutil.copytree(states.pop(0), "runs")

    def rename(self, source, target, honest=LocalTransport.rename):
        honest(self, source, target)
        if not self.root.samefile("runs"):
            assert_usable(remote.root)

    def mirror_run(link, run, *arguments, honest=mirror.mirror_run):
        if run.record_date == last.record_date and states:
            shutil.rmtree("runs/checkpoint")
            shutil.copytree(states.pop(0), "runs", dirs_exist_ok=True)
        return honest(link, run, *arguments)

    monkeypatch.setattr(LocalTransport, "rename", rename)
    monkeypatch.setattr(LocalTransport, "mounted", classmethod(lambda cls, root: cls(root)))
    monkeypatch.setattr(mirror, "mirror_run", mirror_run)
    remote.rla("push")
    # It was pruned while the rows were on their way, and has arrived all the same.
    assert rla.runs(remote.root)[0].checkpoints() == [0]
    remote.rla("push")
    assert [run.status for run in rla.runs(remote.root)] == ["finished"] * 3


def test_runs_that_the_target_has_keep_up_with_the_checkpoint_and_removed_ones_stay_away(remote):
    gone, chosen, _ = train(stop_at=2)
    remote.rla("push"), remote.rla("pull", "--root", "copy")
    remote.rla("rm", "--root", "copy", gone.record_date, "--yes")
    train()
    remote.rla("push", "--where", "seed == 1"), remote.rla("pull", "--root", "copy", "--date", chosen.record_date)
    assert "1 run left out" in remote.rla("pull", "--root", "copy", "--date", "2*", "--dry-run")
    remote.rla("pull", "--root", "copy", "--date", chosen.batch["record_date"])
    for root, count in ((remote.root, 3), ("copy", 2)):
        assert [run.status for run in rla.runs(root)] == ["finished"] * count
        for run in rla.runs(root):
            assert_whole(run)
    remote.rla("rm", "--root", "copy", "--task", "task", "--yes"), remote.rla("pull", "--root", "copy")
    assert batches_in("copy") == []


def test_a_copy_that_was_left_behind_does_not_count_as_finished(remote):
    gone = train(each_step=lambda runs, step: step == 1 and remote.rla("push"))[0]
    remote.rla("rm", gone.record_date, "--yes"), remote.rla("push")
    assert [(run.status == "finished", run.step) for run in rla.runs(remote.root)] == [(False, 1), (True, 5), (True, 5)]


def test_a_moved_run_finds_its_batch_under_another_task(remote):
    first, *others = (run.record_date for run in train())
    remote.rla("mv", first, "--to", "a", "--yes"), remote.rla("mv", *others, "--to", "b", "--yes")
    remote.rla("push", "--task", "a"), remote.rla("pull", "--root", "copy", "--task", "a")
    (run,) = rla.runs("copy")
    assert_whole(run)


def test_a_batch_that_went_on_in_two_places_is_overwritten_in_neither(remote):
    def copy_elsewhere(runs, step):
        if step == 1:
            remote.rla("push")
            (file,) = remote.root.glob("log/task/rla-batch/*/*/*/*/run.json")
            file.write_text(file.read_text().replace('"running"', '"interrupted"'))

    train(each_step=copy_elsewhere), train(root=remote.root, gain=2, stop_at=4)
    before = files_under("runs/log"), files_under("runs/checkpoint"), files_under(remote.root)
    assert "two places" in remote.rla("pull", status=1) and "two places" in remote.rla("push", status=1)
    assert (files_under("runs/log"), files_under("runs/checkpoint"), files_under(remote.root)) == before


def test_a_run_that_fails_holds_back_the_checkpoint_but_not_the_others_rows(remote):
    runs = train(stop_at=2)
    remote.rla("push"), train()
    (rla.runs(remote.root)[0].log_dir / "metrics.jsonl").write_text('{"time-step": 0}\n')
    assert runs[0].record_date in remote.rla("push", status=1)
    assert [run.checkpoints() for run in rla.runs(remote.root)] == [[0, 1]] * 3


@pytest.mark.parametrize("is_moved", [False, True])
def test_the_command_that_a_refused_resume_suggests_fetches_the_checkpoint(remote, is_moved):
    train(stop_at=3), remote.rla("push"), remote.rla("pull", "--root", "copy", "--kinds", "log")
    if is_moved:
        remote.rla("mv", "--root", "copy", "--task", "task", "--to", "other", "--yes")
    run = rla.runs("copy")[0]
    with pytest.raises(CheckpointNotFoundError, match="The batch") as refusal:
        train(root="copy", resume=run)
    fetch, remove = re.findall(r"^  (rla .*)", str(refusal.value), re.MULTILINE)
    for words in fetch.split(" && "):
        remote.rla(*shlex.split(words)[1:])
    train(root="copy", resume=run)
    assert [(run.status, run.resumes[0]["step"]) for run in rla.runs("copy")] == [("finished", 2)] * 3
    remote.rla(*shlex.split(remove)[1:], "--yes")
    assert not rla.runs("copy") and not batches_in("copy")


def test_settled_runs_and_batches_are_passed_over_each_by_itself(remote, monkeypatch):
    monkeypatch.setattr(state, "_UNSETTLED_SECONDS", -1)
    runs, passes = train(), []
    remote.rla("push"), remote.rla("push")

    def mirror_run(link, run, *arguments, honest=mirror.mirror_run):
        passes.append(run.record_date)
        return honest(link, run, *arguments)

    monkeypatch.setattr(mirror, "mirror_run", mirror_run)
    assert "up to date" in remote.rla("push") and passes == []
    (runs[1].results_dir / "figure.txt").write_text("x")
    (runs[1].code_dir / "notes.txt").write_text("x")
    remote.rla("push")
    assert passes == [runs[1].batch["record_date"], runs[1].record_date]
    remote.assert_mirrors()


def test_the_background_sender_carries_a_killed_batch_to_where_it_resumes(remote, project):
    remote.configure(send=True)
    project.script(SCRIPT).run(env={"KILL_AT": "3"}, status=-signal.SIGKILL)
    wait_until(lambda: not any(is_sender(process, project) for process in psutil.process_iter()))
    shutil.rmtree("runs"), remote.rla("pull")
    assert "warning" not in project.run().stderr
    remote.assert_mirrors()
    for run in rla.runs(remote.root):
        assert_whole(run)
        assert (run.status, run.resumes) == ("finished", [{"step": 1, "problems": []}])
    assert len(rla.runs(remote.root)) == 3


def is_sender(process, project):
    """It works in the batch's log directory."""
    try:
        return process.cwd().startswith(os.path.realpath(project.root))
    except psutil.Error:
        return False
