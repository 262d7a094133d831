import os
import random
import shutil
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rla
from rla.sync import state
from rla.sync.checkpoints import CheckpointMirror
from rla.sync.transports.local import LocalTransport
from tests.run.training import assert_same_outcome, train
from tests.support import files_under, steps_in_every_view

everywhere = pytest.mark.parametrize("remote", ["local", "sftp", "vsftpd", "ftps", "pyftpdlib"], indirect=True)
through_proxy = pytest.mark.parametrize("remote", ["sftp", "vsftpd", "pyftpdlib"], indirect=True)


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


@everywhere
def test_train_push_pull_and_resume_ends_like_an_uninterrupted_run(remote, project):
    project.write("pkg/model.py", "source")
    run = train("log/runs", stop_at=12, params={"lr": 1, "note": "{a,b} é*"}, name_by="note")
    project.write(run.results_dir / "deep/er/ spaced [1] {x}.bin", noise(300_000))
    project.write(run.results_dir / ".empty", "")
    assert "for 1 of 1 run to" in remote.rla("push", "--root", "log/runs")
    remote.assert_mirrors("log/runs")
    assert rla.runs(remote.root)[0].checkpoints() == [4, 9]
    assert rla.tester.load_tester(run.record_date, "task", remote.root).load_checkpoint()[0] == 9
    assert "up to date" in remote.rla("push", "--root", "log/runs")

    remote.rla("pull")
    remote.assert_mirrors()
    assert "up to date" in remote.rla("pull")
    assert train(params=run.params).record_date == run.record_date
    train("reference")
    assert_same_outcome("runs", "reference")
    remote.rla("push")
    remote.assert_mirrors()
    assert steps_in_every_view(rla.runs(remote.root)[0], "loss") == list(range(20))


@through_proxy
def test_only_what_is_new_crosses_the_wire(remote):
    run = train()
    log, proxy = run.log_dir / "log.txt", remote.behind_proxy()
    log.write_bytes(noise(3 << 20))
    remote.rla("push"), remote.rla("pull", "--root", "copy")
    for tail in (b"", noise(1000, seed=1)):
        with log.open("ab") as file:
            file.write(tail)
        for command in (["push"], ["pull", "--root", "copy"]):
            proxy.bytes = 0
            remote.rla(*command)
            # The manifest lists the installed packages.
            assert proxy.bytes < 36_000 + 4 * (run.log_dir / "run.json").stat().st_size
    remote.assert_mirrors(), remote.assert_mirrors("copy")


@everywhere
def test_a_rewritten_file_is_noticed_whatever_its_size(remote):
    run = train()
    for data in [
        noise(50_000),
        noise(20_000) + b"x" + noise(50_000)[20_001:],
        noise(60_000, 1),
        noise(10, 2),
        noise(10, 3),
    ]:
        for path in (run.results_dir / "table.bin", run.log_dir / "mine.csv"):
            path.write_bytes(data)
            os.utime(path, (0, 0))
        remote.rla("push"), remote.rla("pull", "--root", "copy")
        remote.assert_mirrors(), remote.assert_mirrors("copy")


@pytest.mark.parametrize("remote", ["local", "sftp", "vsftpd"], indirect=True)
@pytest.mark.parametrize("has_sync_state", [True, False])
def test_a_view_that_a_resume_cut_back_and_that_grew_again_arrives_right(remote, has_sync_state):
    first = noise(300_000)
    # Only one byte differs, far from either end.
    later = first[:100_000] + b"x" + first[100_001:]
    for stop_at, data in [(3, first), (7, later + b"more"), (12, first[:200_000]), (17, later[:200_000])]:
        (train(stop_at=stop_at).log_dir / "progress.csv").write_bytes(data)
        remote.rla("push"), remote.rla("pull", "--root", "copy")
        remote.assert_mirrors(), remote.assert_mirrors("copy")
        if not has_sync_state:
            shutil.rmtree("runs/.rla-sync"), shutil.rmtree("copy/.rla-sync")


def test_without_the_ledger_equal_files_are_not_sent_again(remote):
    train()
    remote.rla("push")
    shutil.rmtree("runs/.rla-sync")
    assert "up to date" in remote.rla("push")
    next(Path("runs/.rla-sync").rglob("*.json")).write_text("[")
    next(remote.root.rglob("progress.csv")).unlink()
    assert "1 file," in remote.rla("push")
    remote.assert_mirrors()


def test_a_file_changed_only_at_the_target_is_kept_and_a_cut_one_is_completed(remote, project):
    run = train()
    notes = project.write(run.results_dir / "notes.txt", "first")
    remote.rla("push")
    notes.write_text("later")
    assert "changed only there" in remote.rla("pull") and notes.read_text() == "later"
    os.truncate(next(remote.root.rglob("progress.csv")), 100)
    os.utime(next(remote.root.rglob("metrics.jsonl")))
    assert "2 files" in remote.rla("push")
    remote.assert_mirrors()


def test_a_file_changed_on_both_sides_loses_neither_version(remote, project):
    mine = project.write(train().results_dir / "eval.json", "first")
    remote.rla("push")
    mine.write_text("mine!"), next(remote.root.rglob("eval.json")).write_text("their")
    assert "conflict" in remote.rla("pull")
    assert sorted(files_under(mine.parent).values()) == [b"mine!", b"their"]


@pytest.mark.parametrize("remote", ["sftp"], indirect=True)
def test_edits_on_the_remote_that_size_and_time_hide_are_pulled(remote):
    run = train(remote.root)
    now = time.time()
    for table, score in [(noise(20_000), "0.10"), (noise(9000) + b"x" + noise(20_004)[9001:], "0.99")]:
        (run.log_dir / "eval.csv").write_bytes(table), (run.results_dir / "score").write_text(score)
        os.utime(run.results_dir / "score", (now, now))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(state, "time", SimpleNamespace(time=lambda: now))
            remote.rla("pull")
        remote.assert_mirrors()


def test_a_file_rewritten_while_it_is_read_does_not_arrive_mixed(remote, project, monkeypatch):
    model = project.write(train().checkpoint_dir / "model.bin", b"a" * (3 << 20))
    rewrites = [b"b" * (3 << 20)]

    def read(self, path, *arguments, read=LocalTransport.read):
        for chunk in read(self, path, *arguments):
            yield chunk
            if path.endswith("model.bin") and rewrites:
                model.write_bytes(rewrites.pop())

    monkeypatch.setattr(LocalTransport, "read", read)
    remote.rla("push")
    remote.assert_mirrors()


def test_a_checkpoint_that_never_left_its_machine_does_not_outrank_a_later_attempt(remote):
    train(stop_at=9, every=1, keep=0)
    remote.rla("push", "--ignore", "checkpoint-[3-8].*"), remote.rla("pull", "--root", "other")
    train("other", every=100)
    remote.rla("push", "--root", "other"), remote.rla("pull")
    assert rla.runs("runs")[0].load_checkpoint()[0] == 19


def test_a_checkpoint_sent_without_its_rows_prunes_nothing_and_warns_on_resume(remote, capsys):
    train(stop_at=7, keep=1), remote.rla("push", "--ignore", "*.json", "--ignore", "!run.json")
    train(stop_at=17), remote.rla("push", "--kinds", "checkpoint")
    assert rla.runs(remote.root)[0].checkpoints() == [4, 14]
    train(remote.root)
    assert "will have a gap" in capsys.readouterr().err


def save(step, **options):
    rla.tester.time_step_holder.set_time(step)
    rla.tester.save_checkpoint({"value": noise(100, step)}, **options)


@everywhere
def test_pruning_follows_the_runs_rule_and_nothing_else_is_deleted(remote, tester, project):
    tester.new_saver(2)
    save(1, score=9), save(2), save(3)
    project.write(tester.results_dir + "gone.txt", "x")
    remote.rla("push"), remote.rla("pull", "--root", "copy")
    os.remove(tester.results_dir + "gone.txt")
    save(4), save(5)
    assert "prune" in remote.rla("push", "--dry-run")
    remote.rla("push", "--ignore", "checkpoint-[45]*")
    assert rla.runs(remote.root)[0].checkpoints() == [1, 2, 3]
    assert "2 old checkpoints pruned" in remote.rla("push")
    assert rla.runs(remote.root)[0].checkpoints() == [1, 4, 5]
    for path in Path(tester.checkpoint_dir).glob("checkpoint-[14].*"):
        path.unlink()
    remote.rla("push"), remote.rla("pull", "--root", "copy")
    assert rla.runs(remote.root)[0].checkpoints() == [1, 4, 5] and list(remote.root.rglob("gone.txt"))
    assert rla.runs("copy")[0].checkpoints() == [1, 2, 3, 4, 5]
    remote.rla("push", "--root", "copy")
    assert rla.runs(remote.root)[0].checkpoints() == [1, 4, 5]


def test_a_failure_at_any_operation_leaves_a_whole_checkpoint_and_is_made_good(remote, tester, monkeypatch):
    def failing(function):
        def call(*arguments):
            nonlocal countdown
            if (countdown := countdown - 1) < 0:
                raise OSError("injected")
            return function(*arguments)

        return call

    tester.new_saver(2)
    save(1), save(2)
    remote.rla("push")
    shutil.copytree(remote.root, "before")
    save(2, score=1), save(3)
    tester.finish()
    for name in ["write", "rename", "remove", "remove_directory"]:
        monkeypatch.setattr(LocalTransport, name, failing(getattr(LocalTransport, name)))
    for failing_at in range(99):
        shutil.rmtree(remote.root), shutil.copytree("before", remote.root)
        countdown = failing_at
        if "FAILED" not in remote.rla("push", status=None):
            break
        (stored,) = rla.runs(remote.root)
        assert len(stored.checkpoints()) >= 2 and stored.status != "finished"
        assert all(stored.load_checkpoint(step)[1]["value"] == noise(100, step) for step in stored.checkpoints())
        countdown = 999
        remote.rla("push")
        remote.assert_mirrors()
    assert 20 < failing_at < 98


def test_a_checkpoint_pruned_during_the_scan_is_skipped(remote, tester, monkeypatch):
    tester.new_saver(1)
    save(1)
    send = CheckpointMirror.send
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointMirror, "send", lambda *arguments: (save(2), send(*arguments))[1])
        remote.rla("push")
    assert rla.runs(remote.root)[0].checkpoints() == []
    tester.finish(), remote.rla("push")
    remote.assert_mirrors()


def test_a_damaged_checkpoint_does_not_displace_a_sound_one(remote, tester, capsys):
    tester.new_saver(1)
    save(1), remote.rla("push"), save(2)
    with next(Path(tester.checkpoint_dir).glob("checkpoint-2.p*")).open("r+b") as file:
        file.write(b"damage")
    assert "checksums" in remote.rla("push", status=1)
    assert rla.runs(remote.root)[0].load_checkpoint()[0] == 1


def test_an_older_copy_never_overwrites_a_newer_in_either_direction(remote):
    train(stop_at=7)
    shutil.copytree("runs", "old")
    remote.rla("push"), train()
    newest = files_under("runs/log")
    assert "local copy has got further" in remote.rla("pull")
    assert files_under("runs/log") == newest
    remote.rla("push")
    assert "remote copy has got further" in remote.rla("push", "--root", "old")
    remote.assert_mirrors()


def test_a_later_status_with_the_same_rows_is_not_undone(remote):
    with rla.start("task") as run:
        run.log({"a": 1})
        shutil.copytree("runs", "old")
    remote.rla("push"), remote.rla("push", "--root", "old")
    assert rla.runs(remote.root)[0].status == "finished"


def test_histories_that_went_separate_ways_are_both_kept_and_other_runs_go_on(remote):
    train(stop_at=7)
    shutil.copytree("runs", "elsewhere")
    train("elsewhere", stop_at=12), train(stop_at=18), train(resume=None)
    remote.rla("push", "--root", "elsewhere")
    before = files_under(remote.root)
    assert "different histories" in remote.rla("push", status=1)
    assert files_under(remote.root).items() > before.items() and len(rla.runs(remote.root)) == 2


def test_runs_of_another_tool_move_and_keep_their_longer_csv(remote, project):
    path = "log/old/2022/03/01/21-13-03-230208 host &a=1/progress.csv"
    project.write(f"runs/{path}", "a\n1\n2\n"), project.write(f"short/{path}", "a\n1\n")
    remote.rla("push"), remote.rla("push", "--root", "short")
    assert files_under(remote.root) == {path: b"a\n1\n2\n"}


def test_choosing_runs_kinds_and_files(remote, project):
    runs = [train(), rla.start("atari/pong"), rla.start("atari/pong")]
    for name in ["keep.mp4", "video.mp4", "raw/a.txt"]:
        project.write(runs[1].results_dir / name, "x")
    assert "copy   results/atari/pong/" in remote.rla("push", "--dry-run")
    assert not remote.root.exists() and not Path("runs/.rla-sync").exists()
    remote.configure(ignore=["*.mp4", "!keep.mp4", "results/raw/"])
    remote.rla("push", "--task", "atari/pong", "--date", runs[1].record_date, "--kinds", "log,results")
    assert [run.record_date for run in rla.runs(remote.root)] == [runs[1].record_date]
    assert [Path(name).name for name in files_under(remote.root) if not name.startswith("log/")] == ["keep.mp4"]
    assert "1 of 1 run" in remote.rla("push", "--where", "lr == 1")
    assert "no runs that match" in remote.rla("pull", "--task", "atari", status=1)
    assert "Did you mean 'checkpoint'" in remote.rla("pull", "--kinds", "chekpoint", status=2)


def test_links_and_odd_names_are_left_out_by_name(remote, project):
    run = train()
    (run.results_dir / "link").symlink_to(project.folder / "rla_config.yaml")
    project.write(run.results_dir / "line\nbreak", "")
    output = remote.rla("push")
    assert "link' is left out" in output and r"line\nbreak' is left out" in output
    assert files_under(remote.root / "results") == {}


def test_pull_does_not_write_through_a_link(remote, project):
    project.write(train().results_dir / "a.txt", "x")
    remote.rla("push")
    os.makedirs("copy"), os.mkdir("outside"), os.symlink("../outside", "copy/results")
    assert "leads out of the data root" in remote.rla("pull", "--root", "copy", status=1)
    assert os.listdir("outside") == []


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["log/a.txt", "results/b"]),
            st.sampled_from(["ab", "wb"]),
            st.binary(max_size=3),
            st.booleans(),
        )
    )
)
def test_any_sequence_of_writes_and_passes_ends_identical(remote, writes):
    with tempfile.TemporaryDirectory() as folder:
        remote.root, root, copy = Path(folder, "remote"), Path(folder, "runs"), Path(folder, "copy")
        remote.configure(remote_data_root=str(remote.root))
        rla.start("task", root=root, config={"LOG_USED": []}).finish()
        for name, mode, data, syncs in [*writes, ("results/b", "ab", b"", True)]:
            kind, file_name = name.split("/")
            with (next(root.glob(f"{kind}/*/*/*/*/*")) / file_name).open(mode) as file:
                file.write(data)
            if syncs:
                remote.rla("push", "--root", root), remote.rla("pull", "--root", copy)
        remote.assert_mirrors(root), remote.assert_mirrors(copy)
