import inspect
import io
import json
import wave
from pathlib import Path

import numpy as np
import pytest
import torch
from google.protobuf import text_format
from matplotlib import pyplot
from PIL import Image
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig
from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
from tensorboard.util.tensor_util import make_ndarray
from torch.utils.tensorboard import SummaryWriter
from werkzeug.test import Client

import rla
from rla import logger
from tests.support import QUIET, board, files_under, warnings_in

METHODS = [name for name, _ in inspect.getmembers(SummaryWriter, inspect.isfunction) if not name.startswith("_")]
PIXELS = np.random.default_rng(0).integers(0, 256, (10, 3, 5, 6), dtype=np.uint8)


@pytest.fixture
def run():
    with rla.start("task", {"lr": 0.5}, config=QUIET) as run:
        yield run


@pytest.fixture
def writer(run):
    return logger.get_tbx_writer()


def loaded(folder):
    """By TensorBoard's run, with the loader of its server."""
    runs = plugin_event_multiplexer.EventMultiplexer(tensor_size_guidance={"images": 0})
    return runs.AddRunsFromDirectory(str(folder)).Reload()


def contents(folder):
    runs = loaded(folder)
    return {
        tag: (
            runs.SummaryMetadata(".", tag).plugin_data,
            [(point.step, make_ndarray(point.tensor_proto)) for point in runs.Tensors(".", tag)],
        )
        for tag in runs.Runs()["."]["tensors"]
    }


def shown(run, tag):
    return Image.open(io.BytesIO(board(run).Images(tag)[0].encoded_image_string))


@pytest.mark.parametrize("name", METHODS)
def test_every_method_of_torchs_writer_takes_its_arguments(writer, name):
    theirs = list(inspect.signature(getattr(SummaryWriter, name)).parameters.values())[1:]
    ours = list(inspect.signature(getattr(writer, name)).parameters.values())
    assert [each.name for each in ours[: len(theirs)]] == [each.name for each in theirs]
    assert all(one.default in (one.empty, other.default) for one, other in zip(theirs, ours, strict=False))


def test_tensorboard_loads_the_same_from_this_writer_as_from_torchs(writer, capsys):
    draw = np.random.default_rng(0)
    labels, scores, weights = draw.integers(0, 2, 50), draw.random(50), draw.random(50)
    vertices, curve = torch.rand(1, 4, 3), draw.random((6, 5))
    for each in (writer, SummaryWriter("torch")):
        with each:
            each.add_scalar("plain", 1.5, 1)
            each.add_scalar("plain", "2.5" if each is writer else 2.5, 1)
            each.add_scalar("double", 0.1, 2, new_style=True, double_precision=True)
            each.add_tensor("tensor", torch.arange(6).reshape(2, 3), 3)
            each.add_histogram_raw("raw", 0, 2, 3, 3, 5, [1, 2], [2, 1], 4)
            each.add_audio("sound", torch.linspace(-1, 1, 9).double()[None], 5, sample_rate=8000)
            each.add_pr_curve("pr", labels, scores, 6, num_thresholds=11, weights=weights)
            each.add_pr_curve_raw("pr raw", *curve, 7, num_thresholds=5)
            each.add_mesh("mesh", vertices, vertices * 255, torch.tensor([[[0, 1, 2]]]), {"camera": {"fov": 75}}, 8)
            each.add_custom_scalars({"a": {"b": ["Multiline", ["x", "y"]], "c": ["Margin", ["x", "y", "z"]]}})
    ours, theirs = contents(writer.log_dir), contents("torch")
    assert ours.keys() - theirs.keys() == {SESSION_START_INFO_TAG} and len(theirs) == 11
    for tag, (plugin, points) in theirs.items():
        assert ours[tag][0] == plugin, tag
        for (step, value), (our_step, our_value) in zip(points, ours[tag][1], strict=True):
            assert step == our_step
            if value.dtype.kind == "f":
                np.testing.assert_allclose(our_value, value, rtol=1e-6 if value.itemsize == 4 else 0, atol=1e-6)
            else:
                np.testing.assert_array_equal(our_value, value)
    assert not warnings_in(capsys.readouterr().err)


def test_images_figures_videos_and_sound(run, writer, capsys):
    pyplot.switch_backend("agg")
    figures = [pyplot.figure(figsize=(2, 1), dpi=20) for _ in range(2)]
    writer.add_images("batch", torch.tensor(PIXELS) / 255)
    writer.add_images("list", list(PIXELS[:2].transpose(0, 2, 3, 1)), dataformats="HWC")
    writer.add_image("narrow", PIXELS[0, :, :, :4])
    writer.add_image_with_boxes("boxes", np.zeros((3, 20, 20)), torch.tensor([[2, 2, 18, 18]]), rescale=2, labels="a")
    writer.add_figure("figures", figures)
    writer.add_video("video", torch.tensor(PIXELS).reshape(2, 5, 3, 5, 6), fps=10)
    writer.add_audio("stereo", np.zeros((100, 2)))
    writer.add_histogram("bins", np.arange(10), bins=[0, 2, 9])
    writer.add_histogram("few", np.arange(10), max_bins=2)
    assert not warnings_in(capsys.readouterr().err)
    assert np.array_equal(np.asarray(shown(run, "batch"))[5:, 6:12], PIXELS[9].transpose(1, 2, 0))
    sizes = {"batch": (48, 10), "list": (12, 5), "narrow": (4, 5), "figures": (80, 20), "video": (12, 5)}
    assert {tag: shown(run, tag).size for tag in sizes} == sizes and not pyplot.fignum_exists(figures[0].number)
    assert [shown(run, "boxes").getpixel(place) for place in [(20, 36), (25, 25)]] == [(255, 0, 0), (0, 0, 0)]
    assert (shown(run, "video").n_frames, shown(run, "video").info["duration"]) == (5, 100)
    with wave.open(io.BytesIO(board(run).Audio("stereo")[0].encoded_audio_string)) as sound:
        assert sound.getparams()[:4] == (2, 2, 44100, 100)
    assert [board(run).Histograms(tag)[0].histogram_value.bucket for tag in ("bins", "few")] == [[2, 8], [5, 5]]


def test_graphs(run, writer, project):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(), torch.nn.BatchNorm1d(2).eval())
    writer.add_graph(model, torch.zeros(1, 2))
    assert any("Linear" in node.name for node in board(run).Graph().node)
    assert [part.training for part in model] == [True, True, False]
    layers = '<layer id="0" name="x" type="Parameter"/><layer id="1" name="y" type="ReLU"/>'
    edges = '<edge from-layer="0" to-layer="1"/>'
    writer.add_openvino_graph(project.write("net.xml", f"<net><layers>{layers}</layers><edges>{edges}</edges></net>"))
    assert [(node.name, list(node.input)) for node in board(run).Graph().node] == [("x", []), ("y", ["x"])]


def test_groups_of_scalars_and_tensorboardxs_extras(run, writer, capsys):
    with writer.use_metadata(global_step=3, walltime=100.0):
        writer.add_scalars("loss", {"train": torch.tensor(1.0), "bad": "word", "test": 2})
    logger.get_tbx_writer().add_scalars("loss", {"train": 0.5}, 3, 101.0)
    writer.add_scalar("alone", 1, display_name="Alone", summary_description="*one*")
    writer.add_custom_scalars_marginchart(["a", "b", "c"], title="band")
    writer.export_scalars_to_json("scalars.json")
    assert [(point.step, point.value) for point in board(run).Scalars("loss/train")] == [(3, 1), (3, 0.5)]
    assert json.loads(Path("scalars.json").read_text()) == {
        f"{writer.logdir}/loss/train": [[100, 3, 1], [101, 3, 0.5]],
        f"{writer.logdir}/loss/test": [[100, 3, 2]],
    }
    assert loaded(writer.log_dir).SummaryMetadata(".", "alone").display_name == "Alone"
    layout = Layout.FromString(board(run).Tensors("custom_scalars__config__")[0].tensor_proto.string_val[0])
    assert layout.category[0].chart[0].title == "band"
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "cannot show loss/bad" in warning


def sessions(folder):
    runs, found = loaded(folder), {}
    for name, tags in runs.PluginRunToTagToContent("hparams").items():
        given = parse_session_start_info_plugin_data(tags[SESSION_START_INFO_TAG]).hparams
        found[name] = {key: getattr(value, value.WhichOneof("kind")) for key, value in given.items()}
    return found


def test_each_call_of_add_hparams_is_a_session_without_secrets(run, writer):
    writer.add_hparams({"size": 1, "net": [2, 2], "api_key": "hunter2hunter2"}, {"score": 0.25}, run_name="../a")
    writer.add_hparams({"size": 2}, {"score": 0.75}, "b", 9)
    found = sessions(writer.log_dir)
    assert found["hparams/_a"].pop("api_key") != "hunter2hunter2"
    assert found == {".": {"lr": 0.5}, "hparams/_a": {"size": 1, "net": "[2, 2]"}, "hparams/b": {"size": 2}}
    (point,) = loaded(writer.log_dir).Tensors("hparams/b", "score")
    assert (point.step, make_ndarray(point.tensor_proto)) == (9, 0.75)
    assert [point.value for point in board(run).Scalars("score")] == [0.25, 0.75]


def test_the_projector_serves_an_embedding(writer):
    points = torch.rand(3, 4)
    writer.add_embedding(points, [("a\tb", 1), ("c", 2), ("d", 3)], PIXELS[:3], 7, "words", ["word", "number"])
    writer.add_embedding(points * 2, torch.arange(3), global_step=7, tag="words")
    provider = data_provider.MultiplexerDataProvider(loaded(writer.log_dir), writer.log_dir)
    assert provider.list_runs(RequestContext(), experiment_id="")
    routes = ProjectorPlugin(TBContext(logdir=writer.log_dir, data_provider=provider)).get_plugin_apps()

    def get(route, name):
        return Client(routes[route]).get(query_string={"run": ".", "name": name}).data

    assert get("/tensor", "words:00007") == points.numpy().tobytes()
    assert get("/metadata", "words:00007") == b"word\tnumber\na b\t1\nc\t2\nd\t3\n"
    assert Image.open(io.BytesIO(get("/sprite_image", "words:00007"))).size == (12, 10)
    assert get("/metadata", "words:00007~2") == b"0\n1\n2\n"


def test_embeddings_and_sessions_follow_a_resume_and_a_fork():
    def attempt(mark, last, **options):
        with pytest.raises(KeyboardInterrupt), rla.start("task", config=QUIET, **options) as run:
            writer = logger.get_tbx_writer()
            for step in run.steps(10, checkpoint_every=2):
                writer.add_embedding(np.full((300, 2), mark + step))
                writer.add_hparams({"mark": mark + step}, {})
                if step == last:
                    raise KeyboardInterrupt
        folder = Path(writer.log_dir)
        config = text_format.Parse((folder / "projector_config.pbtxt").read_text(), ProjectorConfig())
        marks = [np.loadtxt(folder / entry.tensor_path)[0, 0] for entry in config.embeddings]
        assert sorted(each["mark"] for each in sessions(folder).values()) == marks
        assert sum(map(bool, files_under(folder / "embeddings").values())) == len(marks)
        return run.record_date, marks

    first, _ = attempt(10, last=2)
    assert attempt(20, last=2, resume=first)[1] == [10, 11, 22]
    assert attempt(30, last=2, fork=first)[1] == [10, 11, 32]


@pytest.mark.parametrize("nonsense", [None, "text", object(), np.zeros((0, 7, 2)), [[1], [2, 3]]], ids=type)
def test_no_value_ends_training_or_harms_the_event_file(run, writer, nonsense, capsys):
    for name in dir(writer):
        if name.startswith("add_"):
            parameters = inspect.signature(getattr(writer, name)).parameters.values()
            getattr(writer, name)(*(nonsense for each in parameters if each.default is each.empty))
            getattr(writer, name)(**{each.name: nonsense for each in parameters})
    writer.export_scalars_to_json("no/such/folder.json")
    run.log({"reward": 1.0})
    assert board(run).Scalars("reward")[0].value == 1 and "reward" in contents(writer.log_dir)
    assert "cannot write" not in (errors := capsys.readouterr().err) and "TensorBoard cannot show" in errors


def test_the_writer_imports_neither_torch_nor_tensorflow(project):
    project.script("""
        import numpy as np

        with rla.start("task"), logger.get_tbx_writer() as writer:
            writer.add_hparams({"a": 1}, {"b": 2})
            writer.add_embedding(np.eye(2), label_img=np.zeros((2, 1, 2, 2)))
            writer.add_mesh("mesh", np.zeros((1, 3, 3)))
            writer.add_pr_curve("pr", [0, 1], [0.2, 0.9])
            writer.add_video("video", np.zeros((1, 2, 3, 4, 4)))
            writer.add_custom_scalars_multilinechart(["b"])
        assert not {"torch", "tensorflow"} & sys.modules.keys()
    """)
    assert not warnings_in(project.run().stderr)
    assert {"b", "mesh_VERTEX", "pr", "video"} < contents(project.only_run().log_dir / "tb/events").keys()
