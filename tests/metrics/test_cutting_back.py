"""A resume cuts the views back to its checkpoint. They come out as a rebuild from the record would make them."""

import errno
import json
import os
import pickle
import pickletools
import shutil
from pathlib import Path

import pytest

import rla
from rla.metrics import bookmark
from rla.metrics.views import summary_view, tensorboard_view
from tests.analysis.building import cli
from tests.metrics.cutting import (
    PARAMS,
    assert_summary_equals_a_rebuild,
    assert_views_equal_a_rebuild,
    event_files,
    noting_rebuilds,
)
from tests.run.training import Stop, train
from tests.support import QUIET, files_under, steps_in_every_view


@pytest.fixture(autouse=True, params=["events copied", "events cut in place"])
def size_of_events(request, monkeypatch):
    if request.param == "events cut in place":
        monkeypatch.setattr(tensorboard_view, "_MAX_COPIED_BYTES", 0)


@pytest.fixture
def stopped(project):
    """Its checkpoints are of steps 4 and 9."""
    train(params=PARAMS, stop_at=13)
    return project.only_run()


def resume_rebuilds(**options):
    """Trains to the end, checks the views, and tells whether any was rebuilt."""
    with noting_rebuilds() as rebuilds:
        train(params=PARAMS, **options)
    (run,) = rla.runs("runs")
    assert_views_equal_a_rebuild(run)
    assert_summary_equals_a_rebuild(run)
    assert steps_in_every_view(run, "loss") == list(range(20))
    return bool(rebuilds)


def test_resumes_parse_no_row_before_their_checkpoint(stopped):
    with noting_rebuilds() as rebuilds:
        for stop_at in (11, 11, 17):
            train(params=PARAMS, stop_at=stop_at)
    assert not rebuilds and not resume_rebuilds()


def test_views_that_were_repaired_or_moved_are_still_cut_back(stopped):
    cli("repair", "--root", "runs", "--yes")
    shutil.move("runs", "elsewhere")
    shutil.copytree("elsewhere", "runs")
    assert not resume_rebuilds()


def edit_early_row(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)


HARM = {
    "deleted": (Path.unlink, True),
    "edited": (edit_early_row, True),
    "torn before the checkpoint": (lambda path: os.truncate(path, path.stat().st_size // 3), True),
    "torn after the checkpoint": (lambda path: os.truncate(path, path.stat().st_size - 7), False),
    "padded by a power cut": (lambda path: os.truncate(path, path.stat().st_size + 999), False),
}


@pytest.mark.parametrize("view", ["progress.csv", "progress.json", "tb/events/events.*"])
@pytest.mark.parametrize("harm", HARM)
def test_a_view_is_rebuilt_if_its_rows_before_the_checkpoint_changed(stopped, view, harm):
    change, needs_rebuild = HARM[harm]
    change(max(stopped.log_dir.glob(view)))
    assert resume_rebuilds() == needs_rebuild


def test_an_edit_of_the_record_reaches_the_views(stopped):
    record = stopped.log_dir / "metrics.jsonl"
    record.write_bytes(record.read_bytes().replace(b'"setup"', b'"SETUP"'))
    assert resume_rebuilds()
    assert b"SETUP" in (stopped.log_dir / "progress.csv").read_bytes()


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_file_that_a_view_is_linked_to_is_not_cut(stopped, link):
    Path("backup").mkdir()
    for view in [*stopped.log_dir.glob("progress.*"), *event_files(stopped.log_dir)]:
        link(view.rename(Path("backup", view.name).absolute()), view)
    before = files_under("backup")
    resume_rebuilds()
    assert files_under("backup") == before


def test_a_file_system_without_links_needs_no_rebuild(stopped, monkeypatch):
    def refuse(source, target):
        raise OSError(errno.EPERM, "no links here")

    monkeypatch.setattr(os, "link", refuse)
    assert not resume_rebuilds()


def test_a_view_that_was_switched_on_later_is_whole():
    train(params=PARAMS, stop_at=13, config={"LOG_USED": ["csv"]})
    assert resume_rebuilds()


def test_the_bookmark_of_another_version_is_not_used(stopped, monkeypatch):
    monkeypatch.setattr(bookmark, "VERSION", "99.0")
    assert resume_rebuilds()


def test_a_bookmark_names_no_class(project):
    with rla.start("task", config=QUIET) as run:
        run.track()
        run.log({"array": [1, 2, 4], "text": "words", "nothing": None, "nan": float("nan")})
        run.log_image("frame", [[0.0, 1.0]])
        run.checkpoint(wait=True)
    stored = pickle.loads((run.checkpoint_dir / "checkpoint-0.rla.state").read_bytes())["bookmark"]
    assert len(stored["views"]) == 4 and len(stored["media"]) == 1
    assert not [code for code, _, _ in pickletools.genops(pickle.dumps(stored)) if "GLOBAL" in code.name]


def test_events_get_the_parameters_of_the_resume(project):
    train(params={"lr": 2}, stop_at=13)
    assert not resume_rebuilds(resume=project.only_run().record_date)
    assert project.only_run().params == PARAMS


def test_a_summary_that_ctrl_c_interrupted_is_not_carried_on(project, monkeypatch):
    def interrupt(column):
        raise KeyboardInterrupt

    monkeypatch.setattr(summary_view, "_BATCH_ROWS", 2)
    with pytest.raises(Stop), rla.start("task", PARAMS, config=QUIET) as run:
        run.track()
        run.log({"a": 1})
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(summary_view, "_are_finite_numbers", interrupt)
            run.log({"a": 2, "b": 3})
        run.checkpoint(wait=True)
        raise Stop
    rla.start("task", PARAMS, config=QUIET, resume="auto").finish()
    assert_summary_equals_a_rebuild(project.only_run())


def test_going_back_to_an_older_checkpoint_and_then_to_an_abandoned_one(project):
    def go_on(loaded, steps, key):
        tester = rla.Tester()
        tester.set_hyper_param(**PARAMS)
        tester.configure("task", QUIET, data_root="runs")
        with noting_rebuilds() as rebuilds:
            tester.log_files_gen(resume=loaded and project.only_run().record_date)
            tester.new_saver(max_to_keep=0)
            if loaded:
                tester.load_checkpoint(loaded)
        for step in steps:
            tester.time_step_holder.set_time(step)
            rla.logger.record(key, step)
            rla.logger.dump()
            if step % 3 == 0:
                tester.save_checkpoint({})
        tester.finish()
        assert_views_equal_a_rebuild(project.only_run())
        assert_summary_equals_a_rebuild(project.only_run())
        return bool(rebuilds)

    go_on(None, range(1, 11), "first")
    assert not go_on(3, range(4, 8), "second")
    assert go_on(9, range(10, 12), "third")
    assert steps_in_every_view(project.only_run(), "first") == list(range(1, 10))


def test_views_that_were_cut_back_reach_a_remote_and_come_back(stopped, project):
    def sync():
        cli("push", "--root", "runs")
        cli("pull", "--root", "copy")
        assert files_under("runs/log") == files_under("remote/log") == files_under("copy/log")

    project.write("rla_config.yaml", json.dumps({"REMOTE_SETTING": {"remote_data_root": os.path.abspath("remote")}}))
    sync()
    # The views become shorter than the remote's, then as long, and then longer.
    for stop_at in (11, 11, 14, None):
        train(params=PARAMS, stop_at=stop_at)
        sync()
    assert steps_in_every_view(rla.runs("copy")[0], "loss") == list(range(20))
