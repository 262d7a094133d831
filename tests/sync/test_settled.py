"""A push passes over runs that have not changed, and over no others."""

import os
import shutil
import time
from pathlib import Path

import pytest

import rla
from rla.sync import mirror, state
from tests.checkpoints.chunking import MB, noise
from tests.run.training import train
from tests.support import files_under
from tests.sync.test_doubt import FOR_GOOD, Faults

servers_and_folder = pytest.mark.parametrize("remote", ["local", "sftp", "vsftpd", "pyftpdlib"], indirect=True)


class Pushes:
    """Two runs, of which tests change the first."""

    def __init__(self, remote, project, monkeypatch):
        self.remote, self.run = remote, train(stop_at=12)
        self.deep = project.write(self.run.results_dir / "a/b/c/deep.txt", "first")
        with rla.start("task", incremental=True) as self.other:
            self.other.track(buffer=noise(2 * MB)), self.other.checkpoint()
        self.compared = []

        def mirror_run(link, run, *arguments, honest=mirror.mirror_run):
            self.compared.append(run.record_date)
            return honest(link, run, *arguments)

        monkeypatch.setattr(mirror, "mirror_run", mirror_run)

    def push(self, *options, status=0):
        """Returns the record dates of the runs that were compared."""
        self.compared = []
        self.output = self.remote.rla("push", *options, status=status)
        return self.compared

    def settle(self, *options):
        self.push(*options)
        # So that a change within the same second shows on a server.
        for path in self.remote.root.rglob("*"):
            if path.is_dir():
                os.utime(path, (time.time() - 60,) * 2)
        self.push(*options)
        assert self.push(*options) == []

    def there(self, path):
        return self.remote.root / Path(path).relative_to(Path("runs").absolute())


@pytest.fixture
def pushes(remote, project, monkeypatch):
    monkeypatch.setattr(state, "_UNSETTLED_SECONDS", -1)
    pushes = Pushes(remote, project, monkeypatch)
    pushes.settle()
    return pushes


def test_no_file_of_an_unchanged_run_is_opened(pushes, tmp_path, monkeypatch):
    faults = Faults(monkeypatch, tmp_path)
    assert pushes.push() == []
    assert pushes.output.count("up to date") == 2 and "for 0 of 2 runs" in pushes.output
    assert not [path for call, path in faults.seen if call == "open" and "/task/" in path]


def append_a_row(pushes):
    with (pushes.run.log_dir / "metrics.jsonl").open("a") as file:
        file.write('{"time-step":12,"timestamp":1.0,"a":1}\n')


def edit_and_put_the_time_back(pushes):
    before = pushes.deep.stat()
    pushes.deep.write_text("later")
    os.utime(pushes.deep, ns=(before.st_atime_ns, before.st_mtime_ns))


LOCAL_CHANGES = {
    "row": append_a_row,
    "resume": lambda pushes: train(),
    "edit": edit_and_put_the_time_back,
    "new file": lambda pushes: pushes.deep.with_name("new").touch(),
    "new folder": lambda pushes: pushes.deep.with_name("new").mkdir(),
    "archive": lambda pushes: min(Path("runs/archive_tester").rglob("*.pkl")).write_bytes(b"other"),
    "tag": lambda pushes: pushes.remote.rla("tag", "good", pushes.run.record_date),
}


@pytest.mark.parametrize("change", LOCAL_CHANGES)
def test_a_run_that_changed_is_sent(pushes, change):
    LOCAL_CHANGES[change](pushes)
    assert pushes.push() == [pushes.run.record_date]
    pushes.remote.assert_mirrors()
    pushes.settle()


def test_a_renamed_folder_is_sent(pushes):
    renamed = pushes.deep.parent.rename(pushes.deep.parent.with_name("d"))
    assert pushes.push() == [pushes.run.record_date]
    assert pushes.there(renamed / "deep.txt").exists()


def test_a_moved_run_is_sent_and_its_note_is_repeated(pushes):
    pushes.remote.rla("mv", pushes.run.record_date, "--to", "other", "--yes")
    assert pushes.push() == [pushes.run.record_date]
    assert len(rla.runs(pushes.remote.root)) == 3
    pushes.settle()
    assert "also has it under its former task" in pushes.output


@servers_and_folder
def test_what_the_remote_has_lost_is_sent_again(pushes):
    run, there = pushes.run, pushes.there
    losses = [
        (run, lambda: shutil.rmtree(there(run.log_dir))),
        (run, lambda: shutil.rmtree(there(run.checkpoint_dir))),
        (run, lambda: there(run.log_dir / "progress.csv").unlink()),
        (run, lambda: there(run.checkpoint_dir / "checkpoint-9.rla.json").unlink()),
        (run, lambda: min(pushes.remote.root.glob("archive_tester/**/*.pkl")).unlink()),
        (pushes.other, lambda: os.truncate(next(pushes.remote.root.rglob("*.pack")), 5)),
    ]
    for loser, lose in losses:
        lose()
        assert pushes.push() == [loser.record_date]
        pushes.remote.assert_mirrors()
        pushes.settle()
    for _ in range(2):
        shutil.rmtree(pushes.remote.root)
        assert len(pushes.push()) == 2
        pushes.remote.assert_mirrors()


def test_a_run_that_arrived_between_the_look_and_the_pass_is_not_noted_as_absent(pushes, monkeypatch):
    def mirror_run(link, run, *arguments, honest=mirror.mirror_run):
        honest(link, run, mirror.SyncProgress(print))
        return honest(link, run, *arguments)

    shutil.rmtree(pushes.remote.root)
    with monkeypatch.context() as patch:
        patch.setattr(mirror, "mirror_run", mirror_run)
        pushes.push()
    shutil.rmtree(pushes.remote.root)
    pushes.push(), pushes.remote.assert_mirrors()


def test_a_run_that_went_on_elsewhere_is_reported_each_time(pushes):
    pushes.remote.rla("pull", "--root", "other"), train("other"), pushes.remote.rla("push", "--root", "other")
    for _ in range(2):
        pushes.push()
        assert "remote copy has got further" in pushes.output


@pytest.mark.parametrize("is_named", [False, True])
def test_a_loss_deep_inside_the_remote_needs_a_full_comparison(pushes, is_named):
    pushes.there(pushes.deep).unlink()
    assert pushes.push() == []
    pushes.push(*(["--date", pushes.run.record_date] if is_named else ["--thorough"]))
    pushes.remote.assert_mirrors()


def test_another_remote_and_other_options_start_afresh(pushes, tmp_path):
    remote = pushes.remote
    remote.root = tmp_path / "second"
    remote.configure(remote_data_root=str(remote.root))
    pushes.settle("--kinds", "log")
    pushes.settle("--ignore", "deep.txt")
    assert not pushes.there(pushes.deep).exists()
    assert len(pushes.push()) == 2
    remote.assert_mirrors()


def test_warnings_and_failures_are_repeated(pushes):
    pushes.deep.with_name("link").symlink_to("deep.txt")
    next(pushes.other.checkpoint_dir.glob("*.rla.json")).write_text("{")
    for _ in range(3):
        pushes.push(status=1)
        assert "link' is left out" in pushes.output and "does not match" in pushes.output


def test_a_run_that_has_only_just_changed_is_compared_again(pushes, monkeypatch):
    monkeypatch.setattr(state, "_UNSETTLED_SECONDS", 9999)
    pushes.deep.touch()
    assert [pushes.push(), pushes.push()] == [[pushes.run.record_date]] * 2


def test_a_dry_run_notes_nothing(pushes):
    pushes.deep.touch()
    before = files_under("runs")
    assert pushes.push("--dry-run") == [pushes.run.record_date]
    assert files_under("runs") == before


@pytest.mark.parametrize("text", ["", "[", "[]", '{"log": 1}'])
def test_a_damaged_note_only_costs_a_comparison(pushes, text):
    next(Path("runs/.rla-sync").glob(".settled-*")).write_text(text)
    assert len(pushes.push()) == 2
    assert pushes.push() == []


def test_what_cannot_be_looked_at_is_not_taken_for_unchanged(pushes, tmp_path, monkeypatch):
    faults = Faults(monkeypatch, tmp_path)
    faults.failing, faults.times = ("scandir", str(pushes.deep.parent)), FOR_GOOD
    assert pushes.push(status=1) == [pushes.run.record_date]
    faults.failing = "scandir", str(pushes.there(pushes.run.log_dir.parent))
    assert len(pushes.push()) == 2
