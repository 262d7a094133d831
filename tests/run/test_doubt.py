"""A read that fails is tried again, and then is an error. It never counts as absence or damage."""

import errno
import fnmatch
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla.errors import CheckpointError, DamagedError, RunIsLiveError, StorageError, UnreadableError
from rla.store import atomic, lease, liveness, reader
from rla.store.assignment import RunLink, read_links
from rla.store.manifest_fields import Manifest, wrong_fields
from rla.sweep.attempts import Attempt, read_state
from tests.run.training import assert_same_outcome, train
from tests.support import QUIET, edit_manifest, files_under, manifest, require, warnings_in

FOR_GOOD = 10**9
ERRORS = pytest.mark.parametrize("error", [errno.EIO, errno.ESTALE, errno.EACCES], ids=errno.errorcode.get)


class Faults:
    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        self.left = 0

    def fail(self, call, pattern, times, error=errno.EIO):
        """Fails `Path.open`, or a function of `os`, where one of its paths ends in the pattern."""
        owner = Path if call == "open" else os
        real, self.left = getattr(owner, call), times

        def failing(*arguments, **options):
            if self.left and any(fnmatch.fnmatch(str(argument), f"*{pattern}") for argument in arguments):
                self.left -= 1
                raise OSError(error, os.strerror(error), str(arguments[0]))
            return real(*arguments, **options)

        self._monkeypatch.setattr(owner, call, failing)

    def end(self):
        self.left = 0


@pytest.fixture
def faults(monkeypatch):
    monkeypatch.setattr(reader, "RETRY_WAITS", (0,) * len(reader.RETRY_WAITS))
    return Faults(monkeypatch)


def save(run, step):
    """The earlier, the better."""
    run.log({"y": 1.0}, step=step)
    run.checkpoint(score=-step, wait=True)


@ERRORS
def test_a_receipt_that_fails_twice_costs_no_checkpoint(project, faults, capsys, error):
    with rla.start("task", config=QUIET, keep=1) as run:
        save(run, 1), save(run, 2)
        faults.fail("open", "checkpoint-1.rla.json", 2, error)
        save(run, 3)
    assert (faults.left, project.only_run().checkpoints()) == (0, [1, 3])
    assert not warnings_in(capsys.readouterr().err)


def test_nothing_is_pruned_while_a_receipt_cannot_be_read(project, faults, capsys):
    with rla.start("task", config=QUIET, keep=1) as run:
        save(run, 1), save(run, 2)
        faults.fail("open", "checkpoint-1.rla.json", FOR_GOOD)
        save(run, 3), save(run, 4)
        faults.end()
        assert project.only_run().checkpoints() == [1, 2, 3, 4]
        save(run, 5)
    assert project.only_run().checkpoints() == [1, 5]
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "checkpoint-1.rla.json" in warning


def test_a_checkpoint_whose_receipt_is_damaged_may_be_the_best_and_is_not_pruned(project, capsys):
    with rla.start("task", config=QUIET, keep=1) as run:
        save(run, 1)
        before = files_under(run.checkpoint_dir) | {"checkpoint-1.rla.json": b"{"}
        (run.checkpoint_dir / "checkpoint-1.rla.json").write_text("{")
        save(run, 2)
    (place,) = (run.checkpoint_dir / "damaged").iterdir()
    assert files_under(place) == before and str(place) in capsys.readouterr().err


LOOKS_OF_A_RESUME = pytest.mark.parametrize(
    ("call", "pattern"),
    [
        ("open", "run.json"),
        ("scandir", "log/task"),
        ("stat", "attempts/2"),
        ("listdir", "checkpoint/task/*"),
        ("open", "checkpoint-9.rla.json"),
        ("open", "checkpoint-9.rla.state"),
        ("open", "checkpoint-9.p*"),
    ],
)


@LOOKS_OF_A_RESUME
def test_a_resume_gets_over_two_failures(faults, call, pattern):
    train("reference"), train(stop_at=12)
    faults.fail(call, pattern, 2, errno.ESTALE)
    assert train().resumed_from == 9 and faults.left == 0
    assert_same_outcome("runs", "reference")


@LOOKS_OF_A_RESUME
def test_a_resume_that_cannot_read_is_refused_and_loses_nothing(project, faults, call, pattern):
    train("reference"), train(stop_at=12)
    record = project.only_run().log_dir / "metrics.jsonl"
    before = files_under("runs/checkpoint"), record.read_bytes()
    faults.fail(call, pattern, FOR_GOOD)
    with pytest.raises(UnreadableError, match="Input/output error"):
        train()
    faults.end()
    assert (files_under("runs/checkpoint"), record.read_bytes()) == before
    assert train().resumed_from == 9
    assert_same_outcome("runs", "reference")


def test_a_claim_that_cannot_be_read_is_not_passed_over(faults):
    run = train(stop_at=12)
    lease.take_over(run.log_dir, print)
    faults.fail("open", "owner.json", FOR_GOOD)
    with pytest.raises(UnreadableError, match=r"owner\.json"):
        train()
    assert os.listdir(run.log_dir / "attempts") == ["2"]


def test_a_live_process_that_cannot_be_looked_at_is_judged_by_its_heartbeat(project, faults, monkeypatch):
    monkeypatch.setattr(liveness, "HEARTBEAT_SECONDS", 0.05)
    with rla.start("task", config=QUIET) as run:
        faults.fail("open", f"/proc/{os.getpid()}/stat", FOR_GOOD, errno.EMFILE)
        assert project.only_run().status == "running"
        with pytest.raises(RunIsLiveError):
            lease.take_over(run.log_dir, print)
    assert not (run.log_dir / "attempts").exists()


def test_timing_that_cannot_be_read_is_not_overwritten(project, faults):
    run = train(stop_at=12)
    stored = {"format_version": 1, "seconds": 5, "trees": {"timer": [{"path": ["a"], "count": 1, "total": 1}]}}
    (run.log_dir / "timing.json").write_text(json.dumps(stored))
    faults.fail("open", "timing.json", FOR_GOOD)
    with rla.start("task", {"lr": 1}, config=QUIET, resume="auto"):
        rla.tester.time_record("b"), rla.tester.time_record_end("b")
    faults.end()
    assert json.loads((run.log_dir / "timing.json").read_text()) == stored


@ERRORS
@pytest.mark.parametrize(("call", "pattern"), [("open", "attempt.json"), ("listdir", "trial")])
def test_a_live_trial_never_looks_free(project, faults, call, pattern, error):
    trial = project.folder / "trial"
    Attempt.claim(trial, 1)
    faults.fail(call, pattern, 2, error)
    assert read_state(trial).is_held and faults.left == 0
    faults.left = FOR_GOOD
    with pytest.raises(UnreadableError, match=pattern):
        read_state(trial)


def test_a_trial_tells_an_unreadable_link_from_a_damaged_one(project, faults, capsys):
    link = RunLink("task", "2026/01/02", "03-04-05-000006_host", "place", 1)
    link.write(project.folder)
    link._replace(day="2026/01/03", attempt="one").write(project.folder)
    assert read_links(project.folder) == [link] and "2026-01-03" in capsys.readouterr().err
    faults.fail("open", "000006.json", FOR_GOOD)
    with pytest.raises(UnreadableError):
        read_links(project.folder)


def test_looking_goes_on_without_a_folder_that_cannot_be_listed(faults, capsys):
    for task in ("a", "b", "c"):
        rla.start(task, config=QUIET).finish()
    faults.fail("scandir", "log/[ab]", FOR_GOOD)
    assert [run.task for run in rla.runs("runs")] == ["c"]
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "log/a" in warning and "1 more" in warning


def test_private_runs_of_another_user_hinder_neither_looking_nor_resuming(project):
    require(os.geteuid() == 0, "root, to act as another user")
    project.script("""
        from rla.store import reader
        options = dict(root="runs", config=dict(LOG_USED=[], SYSTEM_METRICS=False))
        os.umask(0)
        try:
            with rla.start("task", **options) as ours:
                raise KeyboardInterrupt
        except KeyboardInterrupt:
            pass
        for task in ("task", "secret"):
            with rla.start(task, **options) as theirs:
                os.chmod(theirs.log_dir if task == "task" else theirs.log_dir.parents[3], 0o700)
        rla.runs(options["root"])
        reader.RETRY_WAITS = (9999,)
        os.seteuid(65534)
        assert [run.record_date for run in rla.runs(options["root"])] == [ours.record_date]
        with rla.start("task", resume="auto", **options) as run:
            assert run.record_date == ours.record_date
    """)
    # Only root can enter pytest's own folders.
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        shutil.copy("train.py", folder)
        result = subprocess.run([sys.executable, "train.py"], cwd=folder, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0 and "is another user's" in result.stderr, result.stderr


def test_a_hundred_killed_runs_resume_at_once(project):
    project.script("""
        import gc

        def start(**options):
            return rla.start("task", config=dict(LOG_USED=[], SYSTEM_METRICS=False), **options)

        def in_children(work):
            for _ in range(100):
                if not os.fork():
                    work()
                    os._exit(0)

        def wait():
            assert [os.wait()[1] for _ in range(100)] == [0] * 100

        def resume():
            os.read(gate, 1)
            start(resume="auto").finish()

        start(root="warm-up", resume="auto").finish()
        gc.freeze()
        in_children(start)
        wait()
        gate, opener = os.pipe()
        in_children(resume)
        os.write(opener, bytes(100))
        wait()
    """).run()
    assert [(run.status, manifest(run)["attempt"]) for run in rla.runs("runs")] == [("finished", 2)] * 100


def test_a_resume_leaves_the_claim_that_another_is_making():
    run = train(stop_at=12)
    theirs = run.log_dir / "attempts" / ".0a0a0a0a" / f".1b1b1b1b{atomic.TEMPORARY_SUFFIX}"
    theirs.parent.mkdir(parents=True)
    theirs.touch(), shutil.copy(theirs, run.log_dir)
    train()
    assert list(run.log_dir.rglob(theirs.name)) == [theirs]


@pytest.mark.parametrize(
    ("call", "pattern"), [("replace", "run.json"), ("replace", "checkpoint-19.rla.json"), ("rename", ".committed-*")]
)
def test_a_rename_that_is_refused_once_as_on_windows_is_tried_again(monkeypatch, capsys, call, pattern):
    train("reference")
    real, refusals = getattr(os, call), []

    def refuse_each_once(source, target):
        if fnmatch.fnmatch(Path(target).name, pattern) and source not in refusals:
            refusals.append(source)
            raise PermissionError(errno.EACCES, "Access is denied")
        real(source, target)

    monkeypatch.setattr(os, call, refuse_each_once)
    train()
    assert refusals and not warnings_in(capsys.readouterr().err)
    assert_same_outcome("runs", "reference")


@pytest.mark.parametrize("error", [errno.EMFILE, errno.ENOTSUP, errno.ENOSYS])
def test_a_mount_that_cannot_rename_folders_is_named(faults, error):
    faults.fail("rename", "", FOR_GOOD, error)
    with pytest.raises(StorageError, match=r"cannot rename folders.*gcsfuse.*local disk.*sync"):
        rla.start("task")
    assert files_under("runs") == {}
    faults.end()
    # gcsfuse can be told to rename folders of a few files, so the start may get through.
    with pytest.raises(CheckpointError, match=r"not saved.*gcsfuse"), rla.start("task", config=QUIET) as run:
        faults.left = FOR_GOOD
        save(run, 1)


@pytest.mark.parametrize(
    "entries",
    [
        {"attempt": "2"},
        {"attempt": 0},
        {"parent": [2]},
        {"parent": {"step": "x", "record_date": "y"}},
        {"source": "x"},
        {"source": {"snapshot": 5}},
        {"process": 7},
        {"summary": [1]},
    ],
    ids=str,
)
def test_a_field_of_a_wrong_type_is_named_by_every_reader(project, capsys, entries):
    run = train(stop_at=12)
    edit_manifest(run, **entries)
    before, (field,) = files_under(run.log_dir), entries
    naming = rf"{run.record_date}.*run\.json is damaged \(.*`{field}"
    for options in ({"resume": run.record_date}, {"fork": run.record_date}):
        with pytest.raises(DamagedError, match=naming):
            rla.start("task", {"lr": 1}, **options)
    stored = project.only_run()
    assert (stored.status, stored.summary["loss"]["count"], stored.parent, stored.resumes) == ("failed", 12, None, [])
    assert train().record_date != run.record_date
    assert files_under(run.log_dir) == before
    warnings = warnings_in(capsys.readouterr().err)
    assert len(warnings) == 2 and all(f"`{field}" in warning for warning in warnings)


_TEXT = st.sampled_from(["", "step", "pid", "snapshot", "\udcff"])
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _TEXT,
    lambda values: st.lists(values, max_size=2) | st.dictionaries(_TEXT, values, max_size=2),
    max_leaves=4,
)


@given(st.sampled_from(sorted(Manifest.__annotations__)), _JSON)
def test_any_value_is_judged_and_only_its_own_field_is_blamed(field, value):
    sound = {"host": "\udcff", "params": {"\udcff": 1}, "summary": {"\udcff": {}}, "\udcff": value}
    assert wrong_fields(sound | {field: value}).keys() <= {field}
