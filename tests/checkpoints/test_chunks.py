"""Large arrays in chunks: what a save writes, and what comes back."""

import copy
import gc
import json
import pickle
import re
import subprocess
import sys
import threading
import types
import weakref

import ml_dtypes
import numpy as np
import pandas
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rla
from rla.checkpoints import chunk_writer
from rla.errors import CheckpointError, ConfigError
from rla.state import arrays, chunked
from tests.checkpoints.chunking import MB, assert_no_spare_packs, noise, pack_bytes, packs_of, resumed, start
from tests.support import REPOSITORY


def new_bytes_of_each_save(run, changes):
    written = []
    for step, change in enumerate(changes):
        before = packs_of(run)
        change()
        run.step = step
        run.checkpoint(wait=True)
        written.append(sum(size for name, size in packs_of(run).items() if name not in before))
    return written


def test_a_ring_that_wraps_costs_what_changed_and_does_not_pile_up(tmp_path):
    ring = noise(20 * MB).reshape(-1, 256)
    rows = len(ring) // 20

    def add(turn):
        ring[np.arange(turn * rows + 7, (turn + 1) * rows + 7) % len(ring)] += 1

    with start(tmp_path, keep=2) as run:
        run.track(ring=ring)
        first, *later = new_bytes_of_each_save(run, [lambda turn=turn: add(turn) for turn in range(45)])
    assert first == ring.nbytes
    assert max(later) <= 1.6 * MB + 2 * chunk_writer.CHUNK_BYTES
    assert pack_bytes(run) < 1.2 * ring.nbytes
    assert_no_spare_packs(run)
    assert np.array_equal(rla.runs(tmp_path)[0].load_checkpoint()[1]["ring"], ring)


def test_zeros_and_equal_arrays_are_not_stored_and_a_growing_one_costs_its_growth(tmp_path):
    state = {"empty": np.zeros(500 * MB, np.uint8), "grows": noise(4 * MB), "tensor": torch.zeros(2 * MB)}
    state["twin"] = state["grows"].copy()

    def grow():
        state["grows"] = np.concatenate([state["grows"], noise(MB, seed=len(state["grows"]))])

    with start(tmp_path) as run:
        run.track(state=state)
        assert new_bytes_of_each_save(run, [lambda: None, grow, grow, lambda: None]) == [4 * MB, MB, MB, 0]
    assert max(path.stat().st_size for path in run.checkpoint_dir.glob("*.arrays.jsonl")) < 20_000


def test_the_first_save_after_a_resume_writes_only_what_changed(tmp_path):
    with resumed(tmp_path, {"buffer": noise(8 * MB)}, {"buffer": (buffer := np.zeros(8 * MB, np.uint8))}) as run:
        before = pack_bytes(run)
        buffer[0] += 1
        run.checkpoint(wait=True)
        assert pack_bytes(run) - before == chunk_writer.CHUNK_BYTES


def test_a_checkpoint_holds_one_instant_though_training_goes_on(tmp_path):
    buffer = np.ones(40 * MB // 8)  # more than may wait in memory
    with start(tmp_path, keep=0) as run:
        run.track(buffer=buffer)
        for step in run.steps(4, checkpoint_every=1):
            buffer[:] = np.arange(len(buffer)) + step
    for step in range(4):
        saved = rla.runs(tmp_path)[0].load_checkpoint(step)[1]["buffer"]
        assert np.array_equal(saved, np.arange(len(buffer)) + step)


def test_an_array_that_a_thread_keeps_writing_to_is_not_saved_as_damaged(tmp_path):
    buffer, is_over = np.zeros(MB), threading.Event()

    def write():
        while not is_over.is_set():
            np.add(buffer, 1, out=buffer)

    thread = threading.Thread(target=write)
    thread.start()
    try:
        with start(tmp_path, keep=0) as run:
            run.track(buffer=buffer)
            for _ in run.steps(10, checkpoint_every=1):
                pass
    finally:
        is_over.set()
        thread.join()
    assert all(rla.runs(tmp_path)[0].load_checkpoint(step)[1]["buffer"].shape == (MB,) for step in range(10))


@pytest.mark.parametrize("changed", ["a chunk at a time", "at random"])
def test_a_long_run_keeps_few_packs_and_little_waste(tmp_path, monkeypatch, changed):
    for name, value in {"CHUNK_BYTES": 1024, "PACK_BYTES": 256 << 10, "SPARE_BYTES": 0, "MAX_SMALL_PACKS": 8}.items():
        monkeypatch.setattr(chunk_writer, name, value)
    buffer, random = noise(MB).reshape(-1, 1024), np.random.default_rng(0)
    with start(tmp_path, keep=1) as run:
        run.track(buffer=buffer)
        for step in run.steps(150, checkpoint_every=1):
            buffer[random.integers(len(buffer), size=40) if changed == "at random" else step] += 1
    assert len(packs_of(run)) < 70
    assert pack_bytes(run) < 3.2 * MB
    assert np.array_equal(rla.runs(tmp_path)[0].load_checkpoint()[1]["buffer"], buffer)


RECORD = np.dtype([("obs", "f4", (3,)), ("inner", [("done", "?"), ("at", "i8")])], align=True)
DTYPES = ["u1", "?", ">f4", "c16", "M8[s]", "U3", RECORD, *(torch.float32, torch.bfloat16, torch.bool, torch.int16)]


@st.composite
def large_arrays(draw):
    """Returns a function that makes one, of any dtype and layout, with contents that depend on a seed."""
    dtype = draw(st.sampled_from(DTYPES))
    shape = draw(st.lists(st.integers(1, 23), min_size=1, max_size=4))
    order, stride = draw(st.permutations(range(len(shape)))), draw(st.sampled_from([1, 1, 2, 3, -1]))

    def make(seed):
        size = dtype.itemsize if isinstance(dtype, torch.dtype) else np.dtype(dtype).itemsize
        data = np.random.default_rng(seed).integers(0, 2, [*shape[:-1], shape[-1] * size], np.uint8)
        if isinstance(dtype, torch.dtype):
            return torch.from_numpy(data).view(dtype).clone()[:: abs(stride)].permute(order)
        if dtype == "U3":
            data.reshape(-1, 4)[:, 1:] = 0
        return data.view(dtype).copy()[::stride].transpose(order)

    return make


def assert_same(found, expected):
    assert (type(found), found.dtype, found.shape) == (type(expected), expected.dtype, expected.shape)
    assert torch.equal(found, expected) if isinstance(found, torch.Tensor) else np.array_equal(found, expected)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(large_arrays(), min_size=1, max_size=6), st.integers(5, 3000), st.integers(5, 3000))
def test_any_array_comes_back_in_place_or_anew(tmp_path_factory, makers, chunk_bytes, slab_bytes):
    root = tmp_path_factory.mktemp("arrays")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunked, "LARGE_BYTES", 1)
        patch.setattr(chunk_writer, "CHUNK_BYTES", chunk_bytes)
        patch.setattr(arrays, "SLAB_BYTES", slab_bytes)
        saved = {"kept": [make(1) for make in makers], "made": []}
        fresh = {"kept": [make(2) for make in makers], "made": []}
        live = list(fresh["kept"])

        def train():
            saved["made"] += [make(3) for make in makers]

        with resumed(root, saved, fresh, train, lambda: patch.setattr(arrays, "SLAB_BYTES", chunk_bytes)):
            loaded = rla.runs(root)[0].load_checkpoint()[1]
    assert all(one is other for one, other in zip(fresh["kept"], live, strict=True))
    for name in saved:
        for restored, read, expected in zip(fresh[name], loaded[name], saved[name], strict=True):
            assert_same(restored, expected)
            assert_same(read, expected)
    for restored, expected in zip(fresh["made"], saved["made"], strict=True):
        if isinstance(expected, np.ndarray):
            assert restored.tobytes("A") == np.array(expected, order="K").tobytes("A") or expected.dtype == RECORD
        elif expected.is_contiguous():
            assert restored.stride() == expected.stride()


class OwnState:
    def __init__(self, seed):
        self.obs, self.rewards = noise(2 * MB, seed), torch.from_numpy(noise(2 * MB, seed + 1)).clone()

    def state_dict(self):
        return {"obs": self.obs[: MB + 5], "rewards": self.rewards}

    def load_state_dict(self, state):
        self.obs[: len(state["obs"])] = state["obs"]
        self.rewards = state["rewards"]


class OwnPickle:
    def __init__(self, seed):
        self.obs = noise(2 * MB, seed)

    def __getstate__(self):
        return {"obs": self.obs}

    def __setstate__(self, state):
        self.obs = state["obs"].view(np.uint8)


def test_objects_with_their_own_hooks_get_real_arrays_and_views_stay_views(tmp_path):
    def set_up(seed):
        flat, tensor = noise(4 * MB, seed), torch.from_numpy(noise(4 * MB, seed + 9)).clone()
        return {"own": OwnState(seed), "state": {"pickled": OwnPickle(seed), "flat": flat, "tensor": tensor}}

    saved, fresh = set_up(0), set_up(5)
    state = saved["state"]

    def train():
        state.update(part=state["flat"][MB:], rows=state["tensor"].view(4, -1)[1:], later=OwnPickle(7))
        state["again"] = state["later"].obs

    with resumed(tmp_path, saved, fresh, train):
        pass
    assert np.array_equal(fresh["own"].obs[: MB + 5], saved["own"].obs[: MB + 5])
    assert torch.equal(fresh["own"].rewards, saved["own"].rewards)
    found = fresh["state"]
    assert all(np.array_equal(found[name].obs, state[name].obs) for name in ("pickled", "later"))
    assert np.shares_memory(found["again"], found["later"].obs)
    assert np.array_equal(found["part"], state["part"]) and np.shares_memory(found["part"], found["flat"])
    assert torch.equal(found["rows"], state["rows"]) and found["rows"].data_ptr() == found["tensor"].data_ptr() + MB
    found["tensor"].resize_(8 * MB)
    state["tensor"].resize_(8 * MB)


def test_one_start_may_track_an_object_and_the_next_its_state(tmp_path):
    saved, fresh = OwnState(0), OwnState(3)
    with resumed(tmp_path, {"own": saved.state_dict()}, {"own": fresh}):
        assert torch.equal(fresh.rewards, saved.rewards)


def test_weights_stay_in_the_file_that_plain_torch_load_reads(tmp_path):
    net = torch.nn.Sequential(torch.nn.Linear(600, 600))
    net.register_buffer("table", torch.rand(MB))
    net.memory = torch.rand(MB // 2)
    optimizer = torch.optim.Adam(net.parameters())
    state = {"buffer": torch.rand(MB, 2)}
    with start(tmp_path) as run:
        run.track(net=net, optimizer=optimizer, state=state)
        net(torch.rand(600)).sum().backward()
        optimizer.step()
        state["best"] = copy.deepcopy(net.state_dict())
        state["of_a_later_net"] = copy.deepcopy(torch.nn.Linear(700, 700).state_dict())
        run.checkpoint(wait=True)
    assert pack_bytes(run) == state["buffer"].nbytes + net.memory.nbytes
    plain = torch.load(run.checkpoint_dir / "checkpoint-0.pt", weights_only=False)
    for weights in (plain["net"], plain["state"]["best"]):
        assert all(torch.equal(weights[name], value) for name, value in net.state_dict().items())
    assert torch.equal(plain["optimizer"]["state"][0]["exp_avg"], optimizer.state_dict()["state"][0]["exp_avg"])
    assert b".arrays.jsonl" in plain["state"]["buffer"]


def test_bfloat16_is_indexed_as_integers_though_a_library_has_taught_numpy_its_name(tmp_path):
    assert np.dtype("bfloat16") == ml_dtypes.bfloat16
    with start(tmp_path) as run:
        run.track(buffer=torch.ones(MB, dtype=torch.bfloat16))
        run.checkpoint(wait=True)
    _, line = (run.checkpoint_dir / "checkpoint-0.arrays.jsonl").read_bytes().splitlines()
    assert json.loads(line)["dtype"] == "<u2"


def test_torchs_restricted_loader_reads_a_file_with_chunked_arrays(tmp_path):
    net = torch.nn.Linear(2, 2)
    with start(tmp_path) as run:
        run.track(net=net, buffer=noise(MB))
        run.checkpoint(wait=True)
    assert torch.equal(torch.load(run.checkpoint_dir / "checkpoint-0.pt")["net"]["weight"], net.weight)


def test_a_data_frame_and_arrays_that_bytes_do_not_describe_load_as_they_were(tmp_path):
    state = {
        "frame": pandas.DataFrame({"a": np.arange(MB)}),
        "masked": np.ma.masked_less(noise(2 * MB), 9),
        "nested": np.ones(MB, [("obs", np.dtype(("f4", (2,))), (3,))]),
        "expanded": torch.ones(1).expand(MB),
        "windows": torch.rand(MB).unfold(0, 4, 1),
    }
    with start(tmp_path) as run:
        run.track(state=state)
        run.checkpoint(wait=True)
    loaded = rla.runs(tmp_path)[0].load_checkpoint()[1]["state"]
    assert not packs_of(run)
    assert loaded["frame"].equals(state["frame"]) and loaded["nested"].dtype == state["nested"].dtype
    assert np.array_equal(loaded["masked"].mask, state["masked"].mask)
    assert torch.equal(loaded["windows"], state["windows"])


@pytest.mark.parametrize(
    ("incremental", "tracks_variables", "has_packs"),
    [(None, False, False), (None, True, True), (True, False, True), (False, True, False)],
)
def test_it_is_on_by_default_under_track_variables(tmp_path, incremental, tracks_variables, has_packs):
    buffer = noise(MB)
    with start(tmp_path, incremental=incremental) as run:
        run.track_variables("buffer") if tracks_variables else run.track(buffer=buffer)
        run.checkpoint(wait=True)
    assert bool(packs_of(run)) == has_packs
    assert np.array_equal(rla.runs(tmp_path)[0].load_checkpoint()[1]["buffer"], buffer)


def test_a_run_may_turn_it_off_and_a_wrong_value_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="True, False or None"):
        start(tmp_path, incremental="no")
    buffer = np.zeros(MB, np.uint8)
    with resumed(tmp_path, {"buffer": noise(MB)}, {"buffer": buffer}, incremental=False, keep=1) as run:
        run.checkpoint(wait=True)
    assert not packs_of(run)
    assert np.array_equal(rla.runs(tmp_path)[0].load_checkpoint()[1]["buffer"], noise(MB))


def test_into_fills_in_place_and_names_a_shape_that_differs(tmp_path):
    with start(tmp_path) as run:
        run.track(holder=types.SimpleNamespace(obs=noise(MB)))
        run.checkpoint(wait=True)
    holder = types.SimpleNamespace(obs=(obs := np.ones(MB, np.uint8)))
    rla.runs(tmp_path)[0].load_checkpoint(into={"holder": holder})
    assert holder.obs is obs and np.array_equal(obs, noise(MB))
    with pytest.raises(CheckpointError, match=r"holder\.obs"):
        rla.runs(tmp_path)[0].load_checkpoint(into={"holder": types.SimpleNamespace(obs=np.ones(5, np.uint8))})


def test_the_recipe_in_the_docs_reads_arrays_without_rla(tmp_path):
    state = {"obs": noise(3 * MB).view("f4").reshape(3, -1, 4).transpose(2, 0, 1), "ring": np.zeros(MB, "i2")}
    state["ring"][-5:] = 3
    with start(tmp_path) as run:
        run.track(buffer=state)
        run.checkpoint(wait=True)
    blocks = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/format.md").read_text("utf-8"), re.DOTALL)
    (recipe,) = [block for block in blocks if "arrays.jsonl" in block]
    use = "import pickle, sys\nsys.stdout.buffer.write(pickle.dumps(dict(read_arrays(sys.argv[1], 'checkpoint-0'))))"
    code = f"import sys\nsys.modules['rla'] = None\n{recipe}\n{use}"
    output = subprocess.run([sys.executable, "-c", code, run.checkpoint_dir], check=True, capture_output=True).stdout
    read = pickle.loads(output)
    assert read.keys() == {"buffer.obs", "buffer.ring"}
    assert all(np.array_equal(read[f"buffer.{name}"], array, equal_nan=True) for name, array in state.items())


def test_saving_and_restoring_take_little_memory(project):
    project.script("""
        import numpy as np

        def peak_since(start):
            status = dict(line.split(":") for line in open("/proc/self/status"))
            return int(status["VmHWM"].split()[0]) * 1024 - start

        buffer = np.ones(300 << 20, np.uint8)
        run = rla.start("t", resume="auto", config={"LOG_USED": []})
        before = peak_since(0)
        run.track_variables("buffer")
        print("restored", buffer[:: 1 << 20].sum(), peak_since(before) / buffer.nbytes)
        for step in run.steps(2, checkpoint_every=1):
            buffer.view("i8")[:: 1 << 10] = np.arange(300 << 7) * 256 + 2
            if step == 1 and run.resumed_from is None:
                run.checkpoint(wait=True)
                print("saved", buffer[:: 1 << 20].sum(), peak_since(before) / buffer.nbytes, flush=True)
                os.kill(os.getpid(), signal.SIGKILL)
    """)
    for word, status in (("saved", -9), ("restored", 0)):
        total, share = re.search(rf"{word} (\d+) (\S+)", project.run(status=status).stdout).groups()
        assert int(total) == 600
        assert float(share) < 0.1


def test_a_written_copy_is_freed_without_a_collection(tmp_path, monkeypatch):
    copies, copy_tensor = [], arrays.TensorCopier.copy

    def noting(copier, tensor):
        made = copy_tensor(copier, tensor)
        copies.append(weakref.ref(made))
        return made

    monkeypatch.setattr(arrays.TensorCopier, "copy", noting)
    with start(tmp_path) as run:
        run.track(net=torch.nn.Linear(2, 2), buffer=noise(MB))
        gc.disable()
        try:
            run.checkpoint(wait=True)
            first = list(copies)
            run.checkpoint(wait=True)
            assert first and all(reference() is None for reference in first)
        finally:
            gc.enable()
