import contextlib
import io
import json
import re
import subprocess
import urllib.parse
import urllib.request

import numpy as np
import pytest
import torch
from PIL import Image

import rla
from rla.metrics.views import tensorboard_view
from tests.support import board, wait_until


def test_the_writer_reaches_tensorboard_and_only_its_scalars_are_rows(tester, project, capsys):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 30, 3), dtype=np.uint8)
    tester.time_step_holder.set_time(4)
    tester.writer.add_scalar("scalar", torch.tensor(1.5))
    tester.writer.add_histogram("weights", torch.ones(5, requires_grad=True), 7)
    tester.writer.add_text("note", "héllo")
    tester.writer.add_image("hwc", pixels)
    tester.writer.add_image("chw", torch.tensor(pixels).permute(2, 0, 1) / 255)
    tester.writer.add_image("grey", pixels[..., 0], dataformats="HW")
    tester.writer.add_image("bad", np.zeros(5))
    tester.writer.flush()
    events = board(tester)
    assert [(point.step, point.value) for point in events.Scalars("scalar")] == [(4, 1.5)]
    assert [(point.step, point.histogram_value.num) for point in events.Histograms("weights")] == [(7, 5)]
    assert events.Tensors("note")[0].tensor_proto.string_val == ["héllo".encode()]
    for tag, expected in [("hwc", pixels), ("chw", pixels), ("grey", pixels[..., 0])]:
        assert (np.asarray(Image.open(io.BytesIO(events.Images(tag)[0].encoded_image_string))) == expected).all()
    assert "cannot show bad" in capsys.readouterr().err
    assert project.only_run().metrics().drop(columns="timestamp").values.tolist() == [[4, 1.5]]


@pytest.mark.parametrize("load_fast", ["true", "false"])
def test_a_real_server_shows_scalars_and_hparams_and_follows_a_resume(project, monkeypatch, load_fast):
    def train(value, last, note="text"):
        with contextlib.suppress(KeyboardInterrupt), rla.start("task", params, resume="auto") as run:
            for step in run.steps(40, checkpoint_every=10):
                run.log({"reward": value, "note": note})
                if step == last:
                    raise KeyboardInterrupt

    def get(path, body=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        return json.load(opener.open(urllib.request.Request(f"{address}data/{path}", data, headers), timeout=30))

    def rewards():
        for name, tags in get("plugin/scalars/tags").items():
            if "reward" in tags:
                query = urllib.parse.urlencode({"run": name, "tag": "reward"})
                return [(step, value) for _, step, value in get(f"plugin/scalars/scalars?{query}")]
        return None

    params = {"lr": 0.5, "net": {"hidden": [64, 64]}, "on": True, "none": None}
    train(1.0, last=14)
    options = ["--host=127.0.0.1", "--port=0", "--reload_interval=1", f"--load_fast={load_fast}"]
    server = project.spawn("tensorboard.main", "--logdir=runs/log", *options, program="-m", stderr=subprocess.STDOUT)
    try:
        address = next(match[0] for line in server.stdout if (match := re.search(r"http://127\.0\.0\.1:\d+/", line)))
        wait_until(lambda: rewards() == [(step, 1.0) for step in range(15)])
        statuses = ["STATUS_UNKNOWN", "STATUS_SUCCESS", "STATUS_RUNNING"]
        request = {"experimentName": "", "allowedStatuses": statuses, "sliceSize": 10}
        (group,) = get("plugin/hparams/session_groups", request)["sessionGroups"]
        assert group["hparams"] == {"lr": 0.5, "net.hidden": "[64, 64]", "on": True, "none": "null"}
        assert [(metric["name"]["tag"], metric["value"]) for metric in group["metricValues"]] == [("reward", 1.0)]
        assert list(*get("plugin/text/tags").values()) == ["note"]
        train(2.0, last=24)
        wait_until(lambda: rewards() == [(step, 1.0 if step < 10 else 2.0) for step in range(25)])
        # A large file is cut under the reader, whose place is then at the start of an event, or within one.
        monkeypatch.setattr(tensorboard_view, "_MAX_COPIED_BYTES", 0)
        train(3.0, last=34)
        wait_until(lambda: rewards() == [(step, min(step // 10 + 1, 3)) for step in range(35)])
        train(4.0, last=None, note="a longer text")
        wait_until(lambda: rewards() == [(step, step // 10 + 1) for step in range(40)])
    finally:
        server.terminate()
        server.wait()
