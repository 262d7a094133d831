import io
import re
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from PIL import Image

import rla
from rla import logger
from rla.metrics.media.files import place_of
from rla.stored.reading.media import list_media
from tests.ranks.jobs import Job
from tests.support import QUIET, REPOSITORY, board, files_under, warnings_in

PIXELS = np.arange(5 * 6 * 3, dtype=np.uint8).reshape(5, 6, 3)


@pytest.fixture
def run():
    with rla.start("task", config=QUIET) as run:
        yield run


def listed(run):
    return {key: [file.step for file in files] for key, files in list_media(run.results_dir).items()}


def shown(run, tag):
    return {image.step: Image.open(io.BytesIO(image.encoded_image_string)) for image in board(run).Images(tag)}


def decoded(file):
    with av.open(str(file)) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode()], video.streams[0].average_rate


def fading(count, shape=(15, 21, 3)):
    """As an environment renders: into one buffer."""
    buffer = np.zeros(shape, np.uint8)
    for index in range(count):
        buffer[:] = index * 250 // count
        yield buffer


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (PIXELS, PIXELS),
        (PIXELS / 255, PIXELS),
        (PIXELS.astype(float), PIXELS),
        (torch.tensor(PIXELS / 255, requires_grad=True).permute(2, 0, 1)[None], PIXELS),
        (Image.fromarray(PIXELS), PIXELS),
        (PIXELS[:, :, :1], PIXELS[:, :, 0]),
        ([[True, False]], [[255, 0]]),
        ([[np.nan, np.inf, -1, 0.5]], [[0, 255, 0, 128]]),
        ([[-5, 300]], [[0, 255]]),
    ],
)
def test_an_image_has_its_pixels_in_the_file_and_in_tensorboard(run, image, expected):
    file = logger.log_image("eval/frame", image, step=7)
    assert file == run.results_dir / "eval/7-frame.png" and listed(run) == {"eval/frame": [7]}
    assert np.array_equal(Image.open(file), expected) and np.array_equal(shown(run, "eval/frame")[7], expected)
    assert run.step == 0 and rla.runs("runs")[0].metrics().empty


def test_the_key_chooses_the_format_and_layout_settles_a_doubt(run):
    assert Image.open(run.log_image("a.JPG", np.zeros((4, 4, 4)))).format == "JPEG"
    assert run.log_image("lr=0.1", PIXELS).name == "0-lr=0.1.png"
    assert Image.open(run.log_image("b", np.zeros((3, 8, 4)), layout="CHW")).size == (4, 8)


def test_figures(run):
    pyplot.switch_backend("agg")
    figure = pyplot.figure(figsize=(2, 1), dpi=50)
    assert run.log_figure("paper.pdf", figure.add_subplot(), close=False).read_bytes().startswith(b"%PDF")
    assert Image.open(logger.log_figure("current")).size == shown(run, "paper")[0].size == (100, 50)
    assert not pyplot.fignum_exists(figure.number) and listed(run) == {"current": [0], "paper": [0]}


@pytest.mark.parametrize("name", ["rollout", "rollout.webm"])
def test_a_video_has_every_frame_and_tensorboard_a_short_preview(run, name):
    file = run.log_video(name, fading(100), fps=20)
    frames, rate = decoded(file)
    assert (file.suffix, rate, frames[0].shape) == (Path(name).suffix or ".mp4", 20, (16, 22, 3))
    assert [frame.mean() for frame in frames] == pytest.approx([index * 2.5 for index in range(100)], abs=6)
    preview = shown(run, "rollout")[0]
    assert (preview.n_frames, preview.info["duration"], listed(run)) == (50, 100, {"rollout": [0]})


def test_a_video_from_a_tensor_or_from_frames_of_changing_size(run):
    assert len(decoded(run.log_video("tensor", torch.rand(1, 5, 3, 8, 8)))[0]) == 5
    frames, _ = decoded(run.log_video("sizes", [np.zeros((8, 8)), np.ones((4, 6, 4))]))
    assert [frame.shape for frame in frames] == [(8, 8, 3)] * 2


def test_without_the_extra_a_video_is_a_gif_and_one_warning_names_the_command(run, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "av", None)
    files = [run.log_video("rollout", fading(10), step) for step in (1, 2)]
    assert (files[1].name, Image.open(files[1]).n_frames) == ("2-rollout.gif", 10)
    (warning,) = warnings_in(capsys.readouterr().err)
    assert 'pip install ".[video]"' in warning


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: logger.log_image("a", np.zeros((5, 5, 5))), r"shape \(5, 5, 5\)"),
        (lambda: logger.log_image("a", None), "'a' is not saved"),
        (lambda: logger.log_image("a.mp4", PIXELS), r"\.png"),
        (lambda: logger.log_image("a/" * 20, PIXELS), "at most 16 folders"),
        (lambda: logger.log_figure("a", PIXELS), "log_image"),
        (lambda: logger.log_video("a", []), "no frames"),
        (lambda: logger.log_video("a", [None]), "render_mode"),
        (lambda: logger.log_video("a", [PIXELS], fps=0), "fps"),
    ],
)
def test_what_cannot_be_saved_costs_one_warning(run, capsys, call, cause):
    assert call() is call() is None and not files_under(run.results_dir)
    (warning,) = warnings_in(capsys.readouterr().err)
    assert re.search(cause, warning)


def test_an_unwritable_place_costs_a_warning_but_an_error_of_the_rollout_is_raised(run, capsys):
    (run.results_dir / "taken").write_text("")
    assert run.log_image("taken/a", PIXELS) is None and "Training goes on" in capsys.readouterr().err
    with pytest.raises(ZeroDivisionError):
        run.log_video("a", (PIXELS * (1 // divisor) for divisor in (1, 0)))


def test_outside_a_run(capsys):
    assert logger.log_image("a", PIXELS) is None and "Start one" in capsys.readouterr().err
    logger.configure("plain")
    assert logger.log_image("a", PIXELS) == Path("plain/results/0-a.png").absolute()
    logger.configure()


@given(st.lists(st.sampled_from(["..", ".", "/", "\\", "C:", "a", "\0", " ", "nul", "é" * 200]), max_size=12))
def test_no_key_leads_out_of_the_results_directory(pieces):
    for part in place_of("".join(pieces), 1, "png").split("/"):
        assert re.fullmatch(r"[^.\\:\0][^\\:\0]*", part) and len(part.encode()) < 255


def attempt(shade, last, **options):
    with pytest.raises(KeyboardInterrupt), rla.start("task", config=QUIET, **options) as run:
        for step in run.steps(10, checkpoint_every=3):
            run.log_image("frame", np.full((50, 50), shade, np.uint8), step)
            if step == last:
                (run.results_dir / f"{last}-own.txt").write_text("")
                raise KeyboardInterrupt
    files = {file.step: Image.open(run.results_dir / file.name) for file in list_media(run.results_dir)["frame"]}
    in_files, in_board = ({s: i.getpixel((0, 0)) for s, i in images.items()} for images in (files, shown(run, "frame")))
    assert in_files == in_board and list(in_files) == list(range(last + 1))
    return run, list(in_files.values())


def test_files_and_tensorboard_follow_a_resume_and_a_fork():
    first, _ = attempt(1, last=4)
    run, shades = attempt(2, last=3, resume=first.record_date)
    assert shades == [1, 1, 1, 2] and (run.results_dir / "4-own.txt").exists()
    assert files_under(run.tmp_data_dir).keys() == {"superseded-media/3-frame.png", "superseded-media/4-frame.png"}
    before = files_under(run.results_dir)
    assert attempt(3, last=4, fork=first.record_date)[1] == [1, 1, 1, 3, 3]
    assert files_under(run.results_dir) == before


def test_workers_and_other_ranks_save_media_too(project):
    project.script("""
        with rla.start("task") as run:
            run.log_image("frame", [[0.0]])
            if os.environ["SLURM_PROCID"] == "0":
                with rla.attach(run.log_dir) as worker:
                    worker.log_image("worker", [[0.0]])
    """)
    Job(project).end()
    run = project.only_run()
    assert listed(run) == {"frame": [0], "ranks/1/frame": [0], "worker": [0]}
    assert sorted(board(run).Tags()["images"]) == ["frame", "worker"]


def test_the_example(project):
    assert not warnings_in(project.run(program=REPOSITORY / "examples/media.py").stderr)
    run = project.only_run()
    assert listed(run) == {key: [0, 1, 2] for key in ["phase", "rollout/exposure", "rollout/video"]}
    assert sorted(board(run).Tags()["images"]) == list(listed(run))
    assert len(decoded(run.results_dir / "rollout/2-video.mp4")[0]) == 90
