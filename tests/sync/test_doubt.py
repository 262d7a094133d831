"""What cannot be read, on either side, is neither absent nor damaged."""

import builtins
import collections
import errno
import io
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

import rla
from rla.errors import SyncError
from rla.store import reader
from rla.sync import tree
from rla.sync.transports import base, local
from tests.run.training import train
from tests.support import files_under
from tests.sync.test_mirror import noise, save

FOR_GOOD = 10**6


@pytest.fixture(autouse=True)
def retries_do_not_wait(monkeypatch):
    monkeypatch.setattr(reader, "RETRY_WAITS", (0,) * len(reader.RETRY_WAITS))


@pytest.fixture
def pending(remote, tester, project):
    """A push is due that adds rows and checkpoint 3, prunes 2, and must keep the best one and the remote's notes."""
    tester.new_saver(1)
    rla.logger.record("a", 1), rla.logger.dump(), save(1, score=9), save(2)
    project.write(tester.log_dir + "notes.txt", "first")
    remote.rla("push")
    next(remote.root.rglob("notes.txt")).write_text("changed there")
    rla.logger.record("a", 2), rla.logger.dump(), save(3)
    for path in Path(tester.checkpoint_dir).glob("checkpoint-1.*"):
        path.unlink()
    tester.finish()
    return remote


def assert_nothing_lost(root):
    (run,) = rla.runs(root)
    assert run.checkpoints() in ([1, 2], [1, 2, 3], [1, 3])
    assert all(run.load_checkpoint(step)[1]["value"] == noise(100, step) for step in run.checkpoints())
    assert b"changed there" in files_under(run.log_dir).values()
    assert len(run.metrics()) >= 1


def assert_arrived(root):
    assert_nothing_lost(root)
    (run,) = rla.runs(root)
    assert (run.status, run.checkpoints(), len(run.metrics())) == ("finished", [1, 3], 2)


class Faults:
    """Notes every listing, stat and open for reading under a folder, and fails one of them."""

    def __init__(self, patch, folder):
        self.seen, self.failing, self.times, self.number = set(), None, 0, errno.EIO
        for module, name in [(os, "scandir"), (os, "listdir"), (os, "stat"), (os, "lstat"), (io, "open")]:
            patch.setattr(module, name, self._wrap(name, getattr(module, name), str(folder)))
        patch.setattr(builtins, "open", io.open)

    def _wrap(self, name, function, folder):
        def call(path, *arguments, **options):
            is_read = name != "open" or arguments[:1] == ("rb",)
            if is_read and not isinstance(path, int) and str(path).startswith(folder):
                self.seen.add((name, str(path)))
                if (name, str(path)) == self.failing and self.times:
                    self.times -= 1
                    raise OSError(self.number, os.strerror(self.number), str(path))
            return function(path, *arguments, **options)

        return call


@pytest.mark.slow
@pytest.mark.parametrize("command", ["push", "pull"])
def test_whichever_local_or_mounted_read_fails_nothing_is_lost(pending, tmp_path, command):
    target, options = pending.root, []
    if command == "pull":  # the same pass, with the two folders' parts swapped
        pending.configure(remote_data_root="runs")
        options = ["--root", target]
    shutil.copytree(target, tmp_path / "before"), shutil.copytree("runs/.rla-sync", tmp_path / "sync_state")

    def attempt(failing=None, times=0, number=errno.EIO):
        for folder, saved in [(target, "before"), ("runs/.rla-sync", "sync_state")]:
            shutil.rmtree(folder), shutil.copytree(tmp_path / saved, folder)
        with pytest.MonkeyPatch.context() as patch:
            faults = Faults(patch, tmp_path)
            faults.failing, faults.times, faults.number = failing, times, number
            return pending.rla(command, *options, status=None if times == FOR_GOOD else 0), faults.seen

    decisive = ("run.json", "metrics.jsonl", "notes.txt", ".rla.json", "-1.pkl", "-3.pkl", "_")
    calls = [call for call in sorted(attempt()[1]) if call[1].endswith(decisive) or "/.rla-sync/" in call[1]]
    calls = [
        call
        for call in calls
        if not any(f"/{kind}/" in call[1] for kind in ("code", "tmp_data", "results", "hyperparameter"))
    ]
    expected = rla.runs(target)[0].checkpoints()
    outcomes = collections.Counter()
    numbers, brief = itertools.cycle([errno.EIO, errno.ESTALE, errno.EACCES]), itertools.cycle([1, 2])
    for call in calls:
        attempt(call, next(brief), next(numbers))
        assert rla.runs(target)[0].checkpoints() == expected, call
        assert_nothing_lost(target)
        output, _ = attempt(call, FOR_GOOD, next(numbers))
        outcomes["Cannot read" in output] += 1
        assert_nothing_lost(target)
        assert "Cannot read" in output or rla.runs(target)[0].status == "finished", (call, output)
    assert outcomes[True] > 20


def test_an_unreadable_receipt_stops_pruning_but_not_the_rows(pending, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        faults = Faults(patch, tmp_path)
        faults.failing, faults.times = ("open", str(next(pending.root.rglob("checkpoint-1.rla.json")))), FOR_GOOD
        assert "nothing is pruned" in pending.rla("push", status=1)
    (run,) = rla.runs(pending.root)
    assert (run.checkpoints(), len(run.metrics())) == ([1, 2, 3], 2)
    pending.rla("push"), assert_arrived(pending.root)


def test_an_unreadable_ledger_is_left_as_it_is(pending, project, tmp_path, monkeypatch):
    (sync_state,) = project.root.glob(".rla-sync/**/*.json")
    before = sync_state.read_bytes()
    with monkeypatch.context() as patch:
        faults = Faults(patch, tmp_path)
        faults.failing, faults.times = ("open", str(sync_state)), FOR_GOOD
        assert "no checkpoint is pruned" in pending.rla("push")
    assert sync_state.read_bytes() == before and rla.runs(pending.root)[0].checkpoints() == [1, 2, 3]


# Reads `rule.json` before each command: [command, end of the path, reply, how often].
_OBEYS_RULE = """
import json, os
from pyftpdlib.filesystems import AbstractedFS
def applies(command, path):
    rule = json.load(open(RULE))
    if rule[0] == command and path.endswith(rule[1]) and rule[3]:
        json.dump([*rule[:3], rule[3] - 1], open(RULE, "w"))
        return rule[2]
def process_command(self, command, *arguments, honest=Handler.process_command, **options):
    if reply := applies(command, str(arguments[0]) if arguments else ""):
        return self.respond(reply)
    return honest(self, command, *arguments, **options)
def listdir(self, path, honest=AbstractedFS.listdir):
    return [name for name in honest(self, path) if not applies("omit", name)]
Handler.process_command, AbstractedFS.listdir = process_command, listdir
"""


class TestFtp:
    @pytest.fixture
    def remote(self, make_remote, tmp_path):
        self.rule = tmp_path / "rule.json"
        self.fail("", "", "", 0)
        return make_remote("pyftpdlib", customise=f"RULE = {str(self.rule)!r}\n{_OBEYS_RULE}")

    def fail(self, *rule):
        self.rule.write_text(json.dumps(rule))

    def test_a_refusal_is_tried_again_and_is_never_taken_for_absence(self, pending):
        name = rla.runs(pending.root)[0].log_dir.name
        before = files_under(pending.root)
        places = [("SIZE", "metrics.jsonl"), ("RETR", "run.json"), ("CWD", name), ("MLSD", name), ("SIZE", "run.json")]
        replies = itertools.cycle(["550 No such file or directory.", "450 Busy.", "550 Failed.", "451 Local error."])
        for place in places:
            self.fail(*place, next(replies), FOR_GOOD)
            assert "Cannot read" in pending.rla("push", status=1)
            assert files_under(pending.root) == before
            for times in (1, 2):
                self.fail(*place, next(replies), times)
                assert "prune  checkpoint/" in pending.rla("push", "--dry-run")
        self.fail("RETR", "checkpoint-1.rla.json", "550 Failed.", 2)
        pending.rla("push"), assert_arrived(pending.root)

    def test_an_older_copy_does_not_overwrite_a_run_whose_files_answer_550(self, remote):
        train(stop_at=7), shutil.copytree("runs", "old"), train(), remote.rla("push")
        before = files_under(remote.root)
        self.fail("SIZE", "", "550 Could not get file size.", FOR_GOOD)
        remote.rla("push", "--root", "old", status=1)
        assert files_under(remote.root) == before

    @pytest.mark.parametrize("name", ["notes.txt", "checkpoint-1.pkl"])
    def test_a_file_that_the_listing_omits_is_not_lost(self, pending, name):
        self.fail("omit", name, "yes", FOR_GOOD)
        pending.rla("push"), assert_arrived(pending.root)

    def test_a_refused_rename_keeps_the_file_that_it_was_to_replace(self, pending):
        self.fail("RNFR", ".manifest.rla-part", "450 Busy.", FOR_GOOD)
        pending.rla("push", status=1)
        assert_nothing_lost(pending.root)
        self.fail("RNFR", ".manifest.rla-part", "450 Busy.", 1)
        pending.rla("push"), assert_arrived(pending.root)
        assert not list(pending.root.rglob("*.rla-part"))


@pytest.mark.parametrize("remote", ["sftp", "vsftpd"], indirect=True)
def test_what_the_server_may_not_read_is_left_alone(pending):
    pending.server.obey_permissions()
    (run,) = rla.runs(pending.root)
    closed = [(run.log_dir / "run.json", 0o200), (run.log_dir, 0o300), (run.checkpoint_dir, 0o300)]
    closed += [(run.log_dir.parent, 0), (run.checkpoint_dir / "checkpoint-1.rla.json", 0o200)]
    for path, mode in closed:
        earlier = path.stat().st_mode
        path.chmod(mode)
        outputs = [pending.rla("push", status=1), pending.rla("pull", "--root", "copy", status=1)]
        path.chmod(earlier)
        assert all("Cannot read" in output for output in outputs), outputs
        assert_nothing_lost(pending.root)
        assert 2 in run.checkpoints()
    pending.rla("push"), assert_arrived(pending.root)


@pytest.mark.parametrize("damage", [lambda text: text[:50], lambda text: json.dumps(json.loads(text) | {"parent": 7})])
def test_a_damaged_manifest_does_not_replace_a_sound_one(remote, damage):
    train(stop_at=7), remote.rla("push")
    manifest = train().log_dir / "run.json"
    manifest.write_text(damage(manifest.read_text()))
    assert "is damaged" in remote.rla("push", status=1)
    assert json.loads(next(remote.root.rglob("run.json")).read_text())["attempt"] == 1
    remote.configure(remote_data_root="empty")
    assert "copied as it is" in remote.rla("push")


def test_a_damaged_receipt_is_reported_and_prunes_nothing(pending, project):
    next(project.root.rglob("checkpoint-3.rla.json")).write_text("{")
    assert "checkpoint-3 does not match" in pending.rla("push", status=1)
    assert rla.runs(pending.root)[0].checkpoints() == [1, 2]


def test_a_later_attempt_that_lacks_its_record_is_not_overwritten(remote):
    train(stop_at=7), shutil.copytree("runs", "old"), train(), remote.rla("push", "--ignore", "metrics.jsonl")
    before = files_under(remote.root)
    assert "got further" in remote.rla("push", "--root", "old") and files_under(remote.root) == before


def test_sync_log_file_raises_when_a_folder_cannot_be_read(remote, tmp_path, monkeypatch):
    remote.configure(send=True, interval_seconds=999)
    rla.tester.configure("task", "rla_config.yaml"), rla.tester.log_files_gen()
    faults = Faults(monkeypatch, tmp_path)
    faults.failing, faults.times = ("scandir", rla.tester.results_dir.rstrip("/")), FOR_GOOD
    with pytest.raises(SyncError, match="Cannot read"):
        rla.tester.sync_log_file()


def test_a_mount_that_cannot_rename_folders_gets_checkpoints_file_by_file(remote, monkeypatch):
    def replace(source, target, replace=os.replace):
        if os.path.isdir(source):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        replace(source, target)

    train()
    monkeypatch.setattr(os, "replace", replace)
    remote.rla("push"), remote.assert_mirrors()


@pytest.mark.parametrize("remote", ["local", "sftp", "pyftpdlib"], indirect=True)
def test_a_run_past_the_limits_is_refused_before_anything_moves(remote, project, monkeypatch):
    for module in (base, local):
        monkeypatch.setattr(module, "MAX_ENTRIES", 200)
    results = train(remote.root).results_dir
    for layout, words in [("flat/{}", "more than 200 files"), ("split/{1}/{0}", "more than 200 files")]:
        for number in range(201):
            project.write(results / layout.format(number, number % 2), "")
        assert words in remote.rla("pull", status=1)
        shutil.rmtree(results)
    results.joinpath(*"d" * tree.MAX_DEPTH).mkdir(parents=True)
    assert "more than 64 levels" in remote.rla("pull", status=1)
    assert not Path("runs/log").exists()
    remote.rla("pull", "--ignore", "results/d/")
    assert rla.runs("runs")[0].status == "finished"
