"""Checkpoints that share packs, carried over in both directions."""

import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import rla
from rla.errors import CheckpointDamagedError
from rla.store import reader
from rla.sync.packs import PackMirror
from rla.sync.transports.local import LocalTransport
from tests.checkpoints.chunking import MB, assert_no_spare_packs, noise, packs_of
from tests.checkpoints.test_chunk_safety import assert_whole, buffer_after, flip_a_bit, shared_pack
from tests.support import history, wait_until
from tests.sync.test_doubt import FOR_GOOD, Faults
from tests.sync.test_mirror import everywhere, through_proxy

servers_and_folder = pytest.mark.parametrize("remote", ["local", "sftp", "vsftpd"], indirect=True)


class Killed(BaseException):
    pass


def train(until, root="runs", at=lambda step: None, **options):
    """Goes on up to the checkpoint of that step, and fails there. Each step writes only its own part."""
    buffer = buffer_after(-1)
    options = {"resume": "auto", "keep": 2, "incremental": True, "config": {"LOG_USED": []}} | options
    with pytest.raises(ZeroDivisionError), rla.start("t", root=root, **options) as run:
        run.track(buffer=buffer)
        for step in run.steps(99):
            buffer[step % 7] = noise(buffer.shape[1], seed=step + 1)
            run.log({"sum": int(buffer.sum())})
            run.checkpoint(wait=True)
            at(step)
            1 / (until - step)
    return run_in(root)


def run_in(root):
    (run,) = rla.runs(root)
    return run


def assert_every_receipt_has_its_packs(root):
    folder = run_in(root).checkpoint_dir
    for receipt in [*folder.glob("*.rla.json"), *folder.glob(".committed-*/*.rla.json")]:
        for name, facts in json.loads(receipt.read_bytes())["packs"].items():
            places = [receipt.parent / name, folder / "chunks" / name]
            assert [place.stat().st_size for place in places if place.exists()][:1] == [facts["size"]]


@everywhere
def test_a_pulled_run_resumes_bit_for_bit(remote):
    train(3), remote.rla("push"), remote.assert_mirrors()
    assert "up to date" in remote.rla("push")
    remote.rla("pull", "--root", "other"), remote.assert_mirrors("other")
    assert "up to date" in remote.rla("pull", "--root", "other")
    resumed = train(12, "other")
    assert_whole(resumed, [11, 12])
    assert list(history(resumed)["sum"]) == [buffer_after(step).sum() for step in range(13)]
    remote.rla("push", "--root", "other"), remote.assert_mirrors("other")
    assert_no_spare_packs(run_in(remote.root))
    remote.rla("pull")
    assert_whole(run_in("runs"), [2, 3, 11, 12])


@through_proxy
def test_only_new_packs_cross_the_wire(remote):
    proxy = remote.behind_proxy()
    train(1), remote.rla("push"), remote.rla("pull", "--root", "copy")
    train(2)
    for command in (["push"], ["pull", "--root", "copy"]):
        proxy.bytes = 0
        remote.rla(*command)
        assert MB / 4 < proxy.bytes < MB / 2
    assert_whole(run_in("copy"), [0, 1, 2])


def test_a_push_reads_no_pack_that_the_remote_has(remote, tmp_path, monkeypatch):
    earlier = packs_of(train(1))
    remote.rla("push")
    new = packs_of(train(2)).keys() - earlier.keys()
    faults = Faults(monkeypatch, tmp_path)
    remote.rla("push")
    assert {Path(path).name for call, path in faults.seen if call == "open" and path.endswith(".pack")} == new


@pytest.mark.slow
@pytest.mark.parametrize("renames_folders", [True, False])
@pytest.mark.parametrize("command", ["push", "pull"])
def test_a_kill_at_any_operation_leaves_no_receipt_without_its_packs(remote, monkeypatch, command, renames_folders):
    def deadly(name, function):
        def call(self, path, *arguments):
            nonlocal countdown
            countdown -= path.startswith("checkpoint/")
            if countdown >= 0:
                return function(self, path, *arguments)
            if name == "write":
                data = b"".join(arguments[1])
                function(self, path, arguments[0], [data[: len(data) // 2]])
            raise Killed

        return call

    def replace(source, target, replace=os.replace):
        if not renames_folders and os.path.isdir(source):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        replace(source, target)

    remote.configure(kinds=["log", "checkpoint"])
    target, options, expected = remote.root, [], [9, 10]
    if command == "pull":  # the same pass, with the two folders' parts swapped
        remote.configure(remote_data_root="runs")
        options, expected = ["--root", target], [1, 2, 9, 10]
    train(2), remote.rla(command, *options)
    shutil.copytree(target, "before")
    train(10)
    monkeypatch.setattr(os, "replace", replace)
    for name in ["write", "rename", "remove", "remove_directory"]:
        monkeypatch.setattr(LocalTransport, name, deadly(name, getattr(LocalTransport, name)))
    for killed_at in itertools.count():
        for folder in Path("before").glob("[!.]*/*/*/*/*/*"):  # the run's own
            shutil.rmtree(target / folder.relative_to("before"))
        shutil.rmtree(target / ".rla-sync", ignore_errors=True)
        shutil.copytree("before", target, dirs_exist_ok=True)
        countdown = killed_at
        try:
            remote.rla(command, *options)
            break
        except Killed:
            pass
        assert_every_receipt_has_its_packs(target)
        step, saved = run_in(target).load_checkpoint()
        assert step >= 2 and np.array_equal(saved["buffer"], buffer_after(step))
        countdown = 999
        remote.rla(command, *options)
        assert_whole(run_in(target), expected)
        assert_no_spare_packs(run_in(target))
    assert killed_at > 30


@servers_and_folder
@pytest.mark.parametrize("command", ["push", "pull"])
@pytest.mark.parametrize("until", [3, 10])
def test_pruning_at_the_source_during_a_transfer_loses_nothing(remote, monkeypatch, command, until):
    source, target, options = "runs", remote.root, []
    if command == "pull":
        source, target, options = remote.root, "copy", ["--root", "copy"]
    train(0, source, keep=1), remote.rla(command, *options), train(2, source, keep=1)
    pending = [until]

    def stage(*arguments, stage=PackMirror.stage):
        if pending:
            train(pending.pop(), source, keep=1)
        return stage(*arguments)

    monkeypatch.setattr(PackMirror, "stage", stage)
    remote.rla(command, *options)
    assert_every_receipt_has_its_packs(target)
    assert_whole(run_in(target), run_in(target).checkpoints())
    assert max(run_in(target).checkpoints()) >= 2
    remote.rla(command, *options)
    assert max(run_in(target).checkpoints()) == until
    assert_no_spare_packs(run_in(target))


@pytest.mark.parametrize("remote", ["sftp"], indirect=True)
def test_the_background_sender_follows_a_run_that_prunes(remote):
    def has_arrived(step):
        # Not rglob, which would enter staging folders as the sender renames them.
        return list(remote.root.glob(f"checkpoint/t/*/*/*/*/checkpoint-{step}.rla.json"))

    def at(step):
        if step % 10 == 0:
            wait_until(lambda: has_arrived(step))

    remote.configure(send=True, interval_seconds=0.01)
    train(25, at=at, keep=1, config=remote.config)
    remote.assert_mirrors()
    assert_whole(run_in(remote.root), [25])


@servers_and_folder
@pytest.mark.parametrize("is_ahead", [False, True])
def test_a_damaged_pack_that_is_deleted_comes_back_by_a_pull(remote, is_ahead):
    run = train(3)
    remote.rla("push")
    if is_ahead:  # so that the remote has the pack, but none of the checkpoints that need it here
        train(5)
    pack = shared_pack(run)
    flip_a_bit(pack)
    with pytest.raises(CheckpointDamagedError, match="rla pull"):
        train(6)
    pack.unlink()
    remote.rla("pull")
    assert_whole(train(6), [5, 6])


@servers_and_folder
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 5)])
def test_a_pack_that_the_remote_lost_is_sent_again(remote, damage):
    train(3), remote.rla("push")
    damage(shared_pack(run_in(remote.root)))
    assert "checkpoint-3" in remote.rla("pull", "--root", "copy", status=1)
    assert run_in("copy").checkpoints() == []
    assert "1 file," in remote.rla("push")
    remote.assert_mirrors()


@pytest.mark.parametrize("command", ["push", "pull"])
def test_a_damaged_pack_does_not_displace_a_sound_checkpoint(remote, command):
    source, target = ("runs", remote.root) if command == "push" else (remote.root, "runs")
    earlier = packs_of(train(1, source, keep=1))
    remote.rla(command)
    run = train(2, source, keep=1)
    (new,) = packs_of(run).keys() - earlier.keys()
    flip_a_bit(run.checkpoint_dir / "chunks" / new)
    assert "checkpoint-2 does not match its checksums" in remote.rla(command, status=1)
    assert_whole(run_in(target), [1])
    assert_no_spare_packs(run_in(target))


def test_a_pull_brings_the_packs_of_the_chosen_checkpoints_only(remote):
    train(10, remote.root, keep=0)
    remote.rla("pull", "--kinds", "log")
    assert not list(Path("runs").rglob("*.pack"))
    remote.rla("pull", "--ignore", "checkpoint-?.*")
    assert_whole(run_in("runs"), [10])
    assert_no_spare_packs(run_in("runs"))
    train(20, keep=1), remote.rla("push")
    assert_whole(run_in(remote.root), [*range(10), 20])
    assert_no_spare_packs(run_in(remote.root))


def test_a_checkpoint_whose_packs_are_ignored_stays_behind(remote):
    train(1), remote.rla("push"), train(10)
    remote.rla("push", "--ignore", "chunks/")
    assert_whole(run_in(remote.root), [0, 1])


def test_a_dry_run_counts_packs_and_changes_nothing(remote):
    train(1)
    assert "Would send 2." in remote.rla("push", "--dry-run")
    assert not remote.root.exists()


class TestDeletion:
    @pytest.fixture
    def there(self, remote):
        """A push is due after which checkpoint 1 goes, and with it a pack."""
        train(1, keep=1), remote.rla("push"), train(10, keep=1)
        return run_in(remote.root)

    @pytest.mark.parametrize("doubt", ["checkpoint-0.rla.json", "checkpoint-0.arrays.jsonl", "damaged/a/packs.json"])
    def test_none_goes_while_it_is_unknown_what_a_checkpoint_needs(self, remote, there, project, doubt):
        before = packs_of(there)
        path = project.write(there.checkpoint_dir / doubt, "{")
        assert "no pack is deleted" in remote.rla("push")
        assert packs_of(there).items() > before.items()
        path.unlink(), remote.rla("push")
        assert_no_spare_packs(there)

    def test_none_goes_while_a_receipt_cannot_be_read(self, remote, there, tmp_path, monkeypatch):
        monkeypatch.setattr(reader, "RETRY_WAITS", ())
        with monkeypatch.context() as patch:
            faults = Faults(patch, tmp_path)
            faults.failing, faults.times = ("open", str(there.checkpoint_dir / "checkpoint-1.rla.json")), FOR_GOOD
            remote.rla("push", status=1)
        assert_whole(there, [1, 10])

    def test_a_checkpoint_that_listings_leave_out_keeps_its_packs(self, remote, there, monkeypatch):
        def without_it(self, folder, honest=LocalTransport._list):
            return {name: entry for name, entry in honest(self, folder).items() if "checkpoint-1." not in name}

        monkeypatch.setattr(LocalTransport, "_list", without_it)
        remote.rla("push"), remote.rla("push")
        assert_whole(there, [1, 10])

    def test_a_checkpoint_that_was_set_aside_keeps_its_packs_whatever_is_ignored(self, remote, there, project):
        before = packs_of(there)
        hold = project.write(there.checkpoint_dir / "damaged/a/packs.json", json.dumps({"packs": list(before)}))
        remote.rla("push", "--ignore", "damaged/"), remote.rla("push")
        assert there.checkpoints() == [10] and packs_of(there).items() > before.items()
        shutil.rmtree(hold.parent), remote.rla("push")
        assert_no_spare_packs(there)


def test_a_checkpoint_set_aside_by_a_resume_travels_with_its_packs(remote):
    run = train(3)
    flip_a_bit(next(run.checkpoint_dir.glob("checkpoint-3.p*")))
    train(12)
    assert list(run.checkpoint_dir.glob("damaged/*/packs.json"))
    remote.rla("push"), remote.assert_mirrors()
    remote.rla("pull", "--root", "copy"), remote.assert_mirrors("copy")


def test_a_checkpoint_that_a_later_attempt_replaces_keeps_its_packs(remote):
    run = train(3)
    remote.rla("push")
    needed = json.loads((run.checkpoint_dir / "checkpoint-3.rla.json").read_bytes())["packs"]
    for path in run.checkpoint_dir.glob("checkpoint-3.*"):
        path.unlink()
    train(3), remote.rla("push"), train(20), remote.rla("push")
    there = run_in(remote.root)
    assert list(there.checkpoint_dir.glob("replaced/*/checkpoint-3.rla.json"))
    assert packs_of(there).keys() == packs_of(run).keys() | needed.keys()
    assert_whole(there, [19, 20])
