import errno
import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from PIL import Image

import rla
from rla import logger
from rla.store import reader
from rla.stored.reading.media import list_media
from rla.viewer import run_parts
from rla.viewer.site import Site, run_id
from rla.viewer.view import View
from tests.support import QUIET, board, files_under, manifest, steps_in_every_view, warnings_in


def shades(run, key="frame"):
    """In the order of the viewer's slider, after checking that TensorBoard has the same."""
    files = list_media(run.results_dir)[key]
    found = [(file.step, Image.open(run.results_dir / file.name).getpixel((0, 0))) for file in files]
    images = board(run).Images(key)
    assert found == [(one.step, Image.open(io.BytesIO(one.encoded_image_string)).getpixel((0, 0))) for one in images]
    return found


def test_values_of_one_key_and_step_are_all_kept_across_a_kill(project):
    project.script("""
        with rla.start("task", resume="auto") as run:
            run.track()
            for step in run.steps(4, checkpoint_every=2):
                for index, value in enumerate([500, 500, 20]):
                    run.log({"log": value})
                    logger.logkv("dump", -1)
                    logger.logkv("dump", value)
                    logger.dump()
                    logger.get_tbx_writer().add_scalar("writer", value)
                    if sys.argv[1:] and (step, index) == (2, 1):
                        rla.run.current.run.checkpointer.wait()
                        os.kill(os.getpid(), signal.SIGKILL)
    """)
    project.run("kill", status=-9)
    project.run()
    run = project.only_run()
    for key in ("log", "dump"):
        assert steps_in_every_view(run, key) == sorted([0, 1, 2, 3] * 3)
        assert list(run.metrics(key)[key]) == [500, 500, 20] * 4
        assert list(rla.runs(project.root).curves(key)["center"]) == [340] * 4
    assert [point.value for point in board(run).Scalars("writer")] == [500, 500, 20] * 4


def test_media_of_one_key_and_step_are_all_kept_and_listed_in_order(project):
    pyplot.switch_backend("agg")
    with rla.start("task", config=QUIET) as run:
        files = [run.log_image("frame", [[shade]], step=5) for shade in range(12)]
        for _ in range(2):
            run.log_figure("plot", pyplot.figure(figsize=(1, 1), dpi=10))
            run.log_video("film.gif", np.zeros((2, 4, 4)))
    assert [file.name for file in files[:3]] == ["5-frame.png", "5~2-frame.png", "5~3-frame.png"]
    assert shades(run) == [(5, shade) for shade in range(12)]
    answer = run_parts.media(Site(project.root.absolute()), View((("run", run_id(project.only_run())),)))
    assert {each["key"]: len(each["files"]) for each in answer["keys"]} == {"film": 2, "frame": 12, "plot": 2}
    assert len(files_under(run.results_dir)) == 16


def test_threads_and_processes_do_not_take_each_others_places(project):
    with rla.start("task", config=QUIET) as run:
        run.log_image("frame", [[0]])
        if (child := os.fork()) == 0:
            for shade in range(1, 30):
                logger.log_image("frame", [[shade]])
            os._exit(0)
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda shade: run.log_image("frame", [[shade]]), range(30, 90)))
        os.waitpid(child, 0)
    assert sorted(Image.open(file).getpixel((0, 0)) for file in run.results_dir.iterdir()) == list(range(90))


def attempt(shade, last, **options):
    with pytest.raises(KeyboardInterrupt), rla.start("task", config=QUIET, **options) as run:
        run.track()
        run.log_image("frame", [[shade]], step=0)
        for step in run.steps(10, checkpoint_every=2):
            for index in range(3):
                run.log({"y": shade})
                run.log_image("frame", [[shade + index]])
                if (step, index) == last:
                    raise KeyboardInterrupt
    return run


BEFORE_CHECKPOINT = [(0, 10), *((step, shade) for step in (0, 1) for shade in (10, 11, 12))]


def test_repeated_media_follow_a_resume_and_a_fork():
    first = attempt(10, last=(2, 2)).record_date
    assert shades(attempt(20, last=(2, 1), resume=first)) == [*BEFORE_CHECKPOINT, (2, 20), (2, 21)]
    assert shades(attempt(30, last=(2, 0), fork=first)) == [*BEFORE_CHECKPOINT, (2, 30)]


@pytest.fixture
def failing(monkeypatch):
    """Makes calls on paths with some ending fail, so many times."""
    monkeypatch.setattr(reader, "RETRY_WAITS", (0, 0))

    def fail(owner, name, ending, times):
        real, left = getattr(owner, name), [times]

        def call(path, *arguments, **options):
            if left[0] and str(path).endswith(ending):
                left[0] -= 1
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
            return real(path, *arguments, **options)

        monkeypatch.setattr(owner, name, call)
        return left

    return fail


@pytest.mark.parametrize(
    ("owner", "name", "ending"),
    [
        (os, "stat", "metrics.jsonl"),
        (os, "stat", "0-frame.png"),
        (os, "stat", "2-frame.png"),
        (os, "listdir", "events"),
        (Path, "open", "metrics.jsonl"),
    ],
)
def test_two_failed_looks_change_nothing_about_a_resume(project, failing, capsys, owner, name, ending):
    first = attempt(10, last=(2, 2)).record_date
    left = failing(owner, name, ending, 2)
    run = attempt(20, last=(2, 0), resume=first)
    assert left == [0] and shades(run) == [*BEFORE_CHECKPOINT, (2, 20)]
    assert steps_in_every_view(project.only_run(), "y") == [0, 0, 0, 1, 1, 1, 2]
    assert not list(run.log_dir.glob("*earlier*")) and not warnings_in(capsys.readouterr().err)


def test_a_file_that_cannot_be_looked_at_is_not_overwritten(failing, capsys):
    with rla.start("task", config=QUIET) as run:
        run.log_image("frame", [[1]])
        left = failing(os, "stat", "0-frame.png", 99)
        assert run.log_image("frame", [[2]]) is None
        left[0] = 0
    assert shades(run) == [(0, 1)] and "Cannot read" in capsys.readouterr().err


def test_a_record_that_cannot_be_read_at_the_end_leaves_the_views_and_no_false_summary(project, failing):
    with rla.start("task", config=QUIET) as run:
        run.log({"y": 1.0})
        with (run.log_dir / "metrics.jsonl").open("a") as record:
            record.write('{"time-step":1,"timestamp":1,"y":2}\n')
        left = failing(Path, "open", "metrics.jsonl", 999)
    left[0] = 0
    assert manifest(run)["summary"] is None and project.only_run().summary["y"]["last"] == 2
    assert (run.log_dir / "progress.csv").read_text().count("\n") == 2
