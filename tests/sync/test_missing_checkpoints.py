"""A root that has a run's rows without its checkpoints neither trains them again nor prunes the remote's."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla.checkpoints.listing import RECEIPT_SUFFIX, stem_of
from rla.errors import CheckpointNotFoundError
from rla.sync.checkpoints import CheckpointMirror
from rla.sync.inventory import name_and_step
from tests.run.training import assert_same_outcome, train
from tests.support import QUIET, files_under


def refusal(root, **options):
    """What the start says. It must have changed nothing."""
    before = sorted(Path(root).rglob("*")), files_under(root)
    with pytest.raises(CheckpointNotFoundError) as raised:
        train(root, **options)
    assert (sorted(Path(root).rglob("*")), files_under(root)) == before
    return str(raised.value)


def suggested(message, verb):
    (command,) = [line for line in message.splitlines() if line.startswith(f"  rla {verb} ")]
    return shlex.split(command)[1:]


def steps_in(root):
    (run,) = rla.runs(root)
    return run.checkpoints()


def resumed_from(root):
    (run,) = rla.runs(root)
    return run.resumes[-1]["step"]


def as_the_release_left_it(root):
    """It noted nothing about checkpoints, in the run or in the sync state."""
    for pattern, key in [("log/**/run.json", "has_checkpoint"), (".rla-sync/**/*.json", "checkpoints")]:
        for path in Path(root).glob(pattern):
            path.write_text(json.dumps({name: v for name, v in json.loads(path.read_text()).items() if name != key}))


def finishes_exactly(root, after):
    train(root)
    assert resumed_from(root) == after
    train("reference")
    assert_same_outcome(root, "reference")


@pytest.mark.parametrize("remote", ["local", "sftp", "vsftpd"], indirect=True)
def test_after_a_pull_of_the_logs_the_start_is_refused_with_the_command_that_fetches_the_checkpoint(remote):
    run = train(total=2000, stop_at=1850, every=400)
    remote.rla("push"), remote.rla("pull", "--root", "new root", "--kinds", "log")
    message = refusal("new root", total=2000)
    assert "checkpoint-1599" in message and message == refusal("new root", total=2000, resume=run.record_date)
    remote.rla("push", "--root", "new root")
    assert steps_in(remote.root) == [799, 1199, 1599]

    remote.rla(*suggested(message, "pull"))
    train("new root", total=2000, every=400)
    assert resumed_from("new root") == 1599
    remote.rla("push", "--root", "new root")
    assert steps_in(remote.root) == [1199, 1599, 1999]
    train("reference", total=2000, every=400)
    assert_same_outcome(remote.root, "reference")


@pytest.mark.parametrize("pattern", ["checkpoint-14.*", "checkpoint-*.p*", "checkpoint/"])
@pytest.mark.parametrize("is_configured", [False, True])
def test_the_command_also_fetches_what_a_pattern_left_out(remote, pattern, is_configured):
    train(stop_at=17), remote.rla("push")
    remote.configure(ignore=[pattern] * is_configured)
    remote.rla("pull", "--root", "copy", "--ignore", pattern)
    remote.rla(*suggested(refusal("copy"), "pull"))
    finishes_exactly("copy", after=14)


@pytest.mark.parametrize("history", ["moved", "moved twice", "pushed since", "older one here", "by the release"])
def test_the_command_works_for_a_run_that_was_moved_here_and_not_on_the_remote(remote, history):
    train("a", stop_at=7), remote.rla("push", "--root", "a")
    if history == "older one here":
        remote.rla("pull")
    train("a", stop_at=17), remote.rla("push", "--root", "a"), remote.rla("pull", "--kinds", "log")
    if history == "by the release":
        as_the_release_left_it("runs")
    for task in ["between"] * (history == "moved twice") + ["new task"]:
        remote.rla("mv", "latest", "--to", task, "--yes")
    if history == "pushed since":
        remote.rla("push")
    moved = rla.runs("runs")[0].task

    def start():
        rla.start(moved, resume=rla.runs("runs")[0].record_date, config="rla_config.yaml")

    with pytest.raises(CheckpointNotFoundError) as raised:
        start()
    (line,) = [line for line in str(raised.value).splitlines() if " rla pull " in line]
    for command in line.split(" && "):
        remote.rla(*shlex.split(command)[1:])
    assert [run.task for run in rla.runs("runs")] == [moved]
    remote.rla("mv", "latest", "--to", "task", "--yes")
    finishes_exactly("runs", after=14)


def test_a_pull_that_broke_off_after_the_rows_is_no_licence_to_go_back(remote, monkeypatch):
    train(stop_at=7), remote.rla("push"), remote.rla("pull", "--root", "copy")
    train(stop_at=17), remote.rla("push")
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointMirror, "send", lambda *arguments: Path("no/such/file").read_bytes())
        remote.rla("pull", "--root", "copy", status=1)
    remote.rla(*suggested(refusal("copy"), "pull"))
    finishes_exactly("copy", after=14)


@pytest.mark.parametrize(
    ("loss", "sync_state"),
    [
        ("folder", "kept"),
        ("files", "deleted"),
        ("folder", "["),
        ("files", '{"format_version": 1, "files": {}, "checkpoints": [7]}'),
    ],
)
def test_checkpoints_lost_here_are_fetched_though_the_rows_here_are_ahead(remote, loss, sync_state):
    train(stop_at=12), remote.rla("push")
    shutil.rmtree(folder := train(stop_at=18).checkpoint_dir)
    if loss == "files":
        folder.mkdir()
    if sync_state == "deleted":
        shutil.rmtree("runs/.rla-sync")
    elif sync_state != "kept":
        next(Path("runs/.rla-sync").rglob("*.json")).write_text(sync_state)
    message = refusal("runs")
    remote.rla("push", "--ignore", "log/")
    assert steps_in(remote.root) == [4, 9]
    remote.rla(*suggested(message, "pull"))
    finishes_exactly("runs", after=9)


def test_without_a_remote_an_unmounted_folder_is_named_and_removing_the_run_starts_over(remote):
    run = train(stop_at=12)
    Path("runs/checkpoint").rename("disk")
    message = refusal("runs")
    assert str(run.checkpoint_dir) in message and "mount the folder" in message
    remote.rla(*suggested(message, "rm"), "--yes")
    assert train().record_date != run.record_date


def test_checkpoints_that_were_never_pushed_are_asked_for(remote):
    train(stop_at=12), remote.rla("push", "--ignore", "checkpoint-*.p*"), remote.rla("pull", "--root", "copy")
    message = refusal("copy")
    assert "from where the run last trained" in message
    remote.rla("push"), remote.rla(*suggested(message, "pull"))
    finishes_exactly("copy", after=9)


@pytest.mark.parametrize("is_of_release", [False, True])
def test_a_run_that_never_saved_restarts_after_a_pull_of_its_logs(remote, is_of_release):
    run = train(stop_at=3)
    if is_of_release:
        as_the_release_left_it("runs")
    remote.rla("push"), remote.rla("pull", "--root", "copy", "--kinds", "log")
    assert train("copy").record_date == run.record_date
    assert "from its beginning" in next(Path("copy/log").rglob("log.txt")).read_text()


@pytest.mark.parametrize("options", [["--kinds", "log"], ["--ignore", "checkpoint-*.p*"]])
def test_for_a_run_that_the_release_pulled_the_remote_is_asked(remote, options):
    train(stop_at=12), remote.rla("push"), remote.rla("pull", "--root", "copy", *options)
    as_the_release_left_it("copy")
    message = refusal("copy", config="rla_config.yaml")
    assert "checkpoint-9 on the remote" in message
    remote.rla(*suggested(message, "pull"))
    finishes_exactly("copy", after=9)


def test_a_run_of_the_release_without_its_folder_restarts_only_when_told_to(remote):
    run = train(stop_at=3)
    as_the_release_left_it("runs"), shutil.rmtree("runs/checkpoint")
    assert f"mkdir -p {run.checkpoint_dir}" in refusal("runs")
    run.checkpoint_dir.mkdir(parents=True)
    assert train().record_date == run.record_date


def test_a_fork_needs_only_the_checkpoint_that_it_asks_for(remote):
    parent = train(stop_at=17).record_date
    remote.rla("push"), remote.rla("pull", "--root", "copy", "--ignore", "checkpoint-14.*")
    for which in ("latest", "best", 14):
        assert "checkpoint-14 on the remote" in refusal("copy", fork=parent, fork_at=which)
    assert "fork_at=9" in refusal("copy")
    assert train("copy", fork=parent, fork_at=9).record_date != parent


def test_a_newest_checkpoint_that_is_damaged_on_the_remote_is_not_waited_for(remote):
    train(stop_at=17), remote.rla("push"), remote.rla("pull", "--root", "copy", "--kinds", "log")
    with next(remote.root.rglob("checkpoint-14.p*")).open("r+b") as file:
        file.write(b"damage")
    assert "checksums" in remote.rla(*suggested(refusal("copy"), "pull"), status=1)
    finishes_exactly("copy", after=9)


def test_deleting_the_newest_checkpoint_goes_back_to_the_one_before(remote):
    run = train(stop_at=17)
    remote.rla("push")
    for path in run.checkpoint_dir.glob("checkpoint-14.*"):
        path.unlink()
    remote.rla("pull", "--kinds", "log")
    finishes_exactly("runs", after=9)


def test_a_push_keeps_what_this_root_never_held(remote):
    train(stop_at=17), remote.rla("push")
    remote.rla("pull", "--root", "copy", "--ignore", "checkpoint-[49].*")
    train("copy", total=40)
    remote.rla("pull", "--root", "copy")
    assert "never held them" in remote.rla("push", "--root", "copy")
    assert steps_in(remote.root) == [4, 9, 29, 34, 39]


def test_a_restart_from_nothing_neither_prunes_nor_overwrites_the_remotes_checkpoints(remote):
    run = train(stop_at=17)
    remote.rla("push")
    before = set(files_under(remote.root / "checkpoint").values())
    shutil.rmtree("runs/.rla-sync"), as_the_release_left_it("runs")
    shutil.rmtree(run.checkpoint_dir), run.checkpoint_dir.mkdir()
    train(every=2, stop_at=12), remote.rla("push")
    assert before < set(files_under(remote.root / "checkpoint").values())
    assert steps_in(remote.root) == [4, 7, 9, 11, 14]
    assert rla.runs(remote.root)[0].load_checkpoint()[0] == 11
    assert len(list(remote.root.glob("checkpoint/**/replaced/checkpoint-9-*/*"))) == 3


def test_two_roots_that_take_turns_prune_as_one_would_even_without_sync_states(remote):
    for root, stop_at in [("a", 12), ("b", 27), ("a", 43), ("b", None)]:
        remote.rla("pull", "--root", root, status=None)
        train(root, total=60, stop_at=stop_at)
        shutil.rmtree(f"{root}/.rla-sync", ignore_errors=True)
        remote.rla("push", "--root", root)
        assert steps_in(remote.root) == steps_in(root)
    assert "got further" in remote.rla("push", "--root", "a")
    assert steps_in(remote.root) == [49, 54, 59]


def test_a_sweeps_trial_is_refused_until_its_checkpoint_is_back(remote, project):
    project.script(f"""
        with rla.start("task", config={QUIET!r}) as run:
            run.track(state={{}})
            for step in run.steps(10, checkpoint_every=3):
                run.log({{"a": step}})
                assert step < 7 or os.path.exists({str(project.folder / "mended")!r})
    """)
    sweep = ["sweep", "--name", "s", "--seeds", "1", "--", sys.executable, "train.py"]
    remote.rla(*sweep, status=1), remote.rla("push")
    shutil.rmtree("runs/checkpoint"), project.write("mended", "")
    before = files_under("runs/log")
    remote.rla(*sweep, status=1)
    assert files_under("runs/log") == before
    said = b"".join(files_under("runs/sweeps").values()).decode()
    remote.rla(*suggested(said, "pull")), remote.rla(*sweep)
    (run,) = rla.runs("runs")
    assert (run.status, [resume["step"] for resume in run.resumes]) == ("finished", [5])


@given(st.text("ab-.09", min_size=1), st.integers(-(10**18), 10**18))
def test_a_stem_gives_its_name_and_step_back(name, step):
    name += "x"
    assert name_and_step(stem_of(f"{name}-{step}{RECEIPT_SUFFIX}")) == (name, step)
