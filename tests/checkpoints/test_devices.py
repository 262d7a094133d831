"""`map_location`, and state on a device. torch's "meta" stands for another device where there is no GPU."""

import json
import shutil

import numpy as np
import pytest
import torch

import rla
from rla.errors import ConfigError
from tests.checkpoints.chunking import MB, noise, start
from tests.support import warnings_in

DEVICES = ["cpu", "cuda"] if shutil.which("nvidia-smi") else ["cpu"]


def set_up():
    return {"small": torch.ones(3), "large": torch.ones(MB, 2).T, "array": noise(2 * MB), "few": np.arange(3)}


@pytest.fixture(params=["in chunks", "tracked", "given to the tester"])
def load(request):
    if request.param == "given to the tester":
        tester = request.getfixturevalue("tester")
        tester.save_checkpoint({"state": set_up()})
        return tester.load_checkpoint
    with start("runs", incremental=request.param == "in chunks") as run:
        run.track(state=set_up())
        run.checkpoint()
    return rla.runs("runs")[0].load_checkpoint


@pytest.mark.parametrize(
    ("map_location", "device"),
    [
        ("meta", "meta"),
        (torch.device("meta"), "meta"),
        ({"cpu": "meta"}, "meta"),
        ({"cuda:0": "meta", "cuda:1": "cuda:99"}, "cpu"),
        (lambda storage, location: torch.UntypedStorage(storage.nbytes(), device="meta"), "meta"),
        (lambda storage, location: None, "cpu"),
        ("cpu", "cpu"),
    ],
)
def test_map_location_moves_the_tensors_and_leaves_the_arrays(load, map_location, device):
    state, expected = load(map_location=map_location)[1]["state"], set_up()
    for name in ("small", "large"):
        assert (state[name].device.type, state[name].stride()) == (device, expected[name].stride())
        assert device == "meta" or torch.equal(state[name], expected[name])
    for name in ("array", "few"):
        assert type(state[name]) is np.ndarray and np.array_equal(state[name], expected[name])


def test_the_objects_of_into_keep_their_devices(load):
    own = {name: value * 0 for name, value in set_up().items()}
    assert load(into={"state": own}, map_location="meta")[1]["state"]["small"].is_meta
    assert (own["small"].sum(), own["large"].sum()) == (3, 2 * MB)


@pytest.mark.parametrize("wrong", ["gpu", "cuda:99", 0, {"cpu": "gpu"}])
def test_a_device_that_is_not_there_is_named(load, wrong):
    with pytest.raises(ConfigError, match=r"map_location cannot be .* Give a device"):
        load(map_location=wrong)


def test_a_loaded_tester_takes_map_location(tester):
    tester.save_checkpoint({"weight": torch.ones(3)})
    tester.finish()
    loaded = type(tester).load_tester(rla.runs("runs")[0].record_date, "task", "runs")
    assert loaded.load_checkpoint(map_location="meta")[1]["weight"].is_meta


@pytest.mark.parametrize("device", DEVICES)
def test_state_on_a_device_resumes_exactly_without_a_second_copy_there(project, device):
    project.script(f"""
        import json, torch

        device = torch.device({device!r})
        torch.manual_seed(0)
        net = torch.nn.Linear(256, 8).to(device)
        optimizer = torch.optim.Adam(net.parameters())
        ring = torch.rand(100_000, 256, device=device)
        columns = torch.rand(256, 50_000, device=device).T

        def extra_memory(work):
            if device.type == "cpu":
                work()
                return 0
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            work()
            return (torch.cuda.max_memory_allocated() - before) / ring.nbytes

        with rla.start("t", root=sys.argv[1], resume="auto", incremental=True, config={{"LOG_USED": []}}) as run:
            extra = [extra_memory(lambda: run.track(net=net, optimizer=optimizer, ring=ring, columns=columns))]
            for step in run.steps(4):
                ring[step] = columns[step] = torch.rand(256, device=device)
                optimizer.zero_grad()
                net(ring[:9] * columns[:9]).square().sum().backward()
                optimizer.step()
                extra.append(extra_memory(lambda: run.checkpoint(wait=True)))
                if step == 1 and sys.argv[2:]:
                    os.kill(os.getpid(), signal.SIGKILL)
        print(json.dumps([max(extra), net.weight.tolist(), ring[:9].tolist()]))
    """)
    env = {"CUDA_VISIBLE_DEVICES": "0" if device == "cuda" else ""}
    whole = project.run("whole", env=env)
    project.run("runs", "kill", status=-9, env=env)
    resumed = project.run("runs", env=env)
    (extra, *outcome), (_, *expected) = (json.loads(done.stdout.splitlines()[-1]) for done in (resumed, whole))
    assert outcome == expected and extra < 0.2 and not warnings_in(resumed.stderr)
    assert project.only_run().resumes == [{"step": 1, "problems": []}]


@pytest.mark.parametrize("device", DEVICES)
def test_queued_work_is_waited_for_and_dropout_inside_cudnn_is_named(project, device):
    project.script(f"""
        import torch
        from rla.benchmark import Experiment
        from rla.timing.machine import sample_gpus

        device, is_cuda = {device!r}, {device == "cuda"}
        total, mirror = torch.zeros(4, device=device), torch.zeros(4, pin_memory=is_cuda)
        nets = [torch.nn.LSTM(2, 2, 2, dropout=dropout).to(device) for dropout in (0, 0.5)]

        def add_late():
            with torch.cuda.stream(torch.cuda.Stream() if is_cuda else None):
                if is_cuda:
                    torch.cuda._sleep(10**9)
                mirror.copy_(total.add_(1), non_blocking=True)

        def values(state):
            return [state[name][0].item() for name in ("total", "mirror")]

        state = dict(mirror=mirror, total=total)
        with rla.start("t") as run:
            run.track(nets=nets, **state)
            with Experiment(__file__).chrono().time("add"):
                add_late()
            assert mirror[0] == 1
            add_late()
            run.checkpoint()
        (stored,) = rla.runs("runs")
        loaded = stored.load_checkpoint(map_location=device)[1]
        assert values(loaded) == [2, 2] and loaded["mirror"].device.type == device
        add_late()
        stored.load_checkpoint(into=state)
        if is_cuda:
            torch.cuda.synchronize()
            assert sample_gpus()["gpu/0/memory_total_bytes"] > torch.cuda.memory_reserved()
        assert values(state) == [2, 2]
    """)
    done = project.run(env={"CUDA_VISIBLE_DEVICES": "0" if device == "cuda" else ""})
    named = ["nets[1]" in warning and "cuDNN" in warning for warning in warnings_in(done.stderr)]
    assert named == [True] * (device == "cuda")
