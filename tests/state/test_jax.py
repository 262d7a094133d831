"""JAX's arrays, keys and pytrees. Its libraries take seconds to import, so two processes run most of the cases."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np

import rla
from tests.support import warnings_in


def test_jax_states_resume_exactly_and_are_read_without_jax(project, tmp_path):
    for name in ("jax_cases.py", "jax_checks.py"):
        project.write(name, Path(__file__).with_name(name).read_bytes())
    project.script("""
        import gc, importlib
        module = importlib.import_module(sys.argv[1])
        gc.freeze()  # or each run would search the libraries' objects for compiled functions
        module.main(sys.argv[2])
    """)
    env = {
        "JAX_NUM_CPU_DEVICES": "4",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    project.run("jax_checks", tmp_path / "first.json", env=env | {"PYTHONHASHSEED": "1"})
    stopped = shutil.copytree(project.root, tmp_path / "stopped")
    project.run("jax_cases", tmp_path / "resumed.json", env=env | {"PYTHONHASHSEED": "2"})

    first, resumed = (json.loads((tmp_path / name).read_text()) for name in ("first.json", "resumed.json"))
    errors = [result["error"] for result in (*first.values(), *resumed.values()) if "error" in result]
    assert not errors, "\n".join(errors)
    assert len(first) > len(resumed) > 10
    for name in resumed:
        assert not warnings_in(first[name]["said"] + resumed[name]["said"]), name
        assert_is_exact_and_compiles_no_more(name, first[name]["seen"], resumed[name]["seen"])
    saved = {name: read_without_jax(stopped, name) for name in resumed}
    assert_is_plain_data(saved)
    assert_only_the_buffer_is_in_chunks(stopped, saved["replay_buffer"]["state"])


def assert_is_exact_and_compiles_no_more(name, first, resumed):
    assert "2" in first and "2" not in resumed, name
    assert (resumed["3"], resumed["4"]) == (first["3"], first["4"]), name
    writes_to_a_ref = name == "made_in_training"
    assert resumed["compiled_by_restore"] == first["compiled_by_restore"] + writes_to_a_ref, name
    assert resumed["compiled"] <= first["compiled"] + writes_to_a_ref, name


class WithoutJax(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.partition(".")[0] in ("numpy", "ml_dtypes", "builtins", "collections", "types", "_codecs")
        return super().find_class(module, name)


def read_without_jax(root, name):
    (path,) = (root / "checkpoint" / name).rglob("checkpoint-2.pkl")
    with path.open("rb") as file:
        return WithoutJax(file).load()


def assert_is_plain_data(saved):
    state = saved["train_state_with_donation"]["state"]
    assert list(state) == ["step", "params", "opt_state", "target", "key"]
    assert state["step"] == state["opt_state"][1]["inner_state"][0]["count"] == 3
    assert saved["nnx_objects"]["model"]["first"]["kernel"]["value"].shape == (3, 3)
    assert saved["dtypes_and_keys"]["keys"][2].dtype == np.uint32
    assert saved["dtypes_and_keys"]["arrays"]["bfloat16"].dtype.name == "bfloat16"
    assert saved["pytrees"]["tree"]["frozen"]["layer"]["w"].tolist() == [4, 4]
    assert saved["sharded"]["state"][0].tolist() == (32 * np.arange(16).reshape(4, 4)).tolist()


def assert_only_the_buffer_is_in_chunks(root, plain):
    (run,) = [run for run in rla.runs(root) if run.task == "replay_buffer"]

    assert plain["obs"].startswith(b"<chunked array") and plain["params"].sum() == 6 * 600
    np.testing.assert_array_equal(run.load_checkpoint()[1]["state"]["obs"], plain["params"])


def test_a_resume_on_other_devices_says_what_differs(project):
    project.script("""
        sys.modules["torch"] = None  # as if it were not installed
        from rla.errors import CheckpointError
        from rla.run import run
        assert "jax" not in sys.modules
        import jax, numpy as np

        def by_seed():
            mesh = jax.sharding.Mesh(jax.devices(), "seed")
            return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("seed"))

        def train(task, size, sharding):
            values = None
            with rla.start(task, resume="auto", config={"LOG_USED": []}) as run:
                run.track_variables("values")
                for step in run.steps(2, checkpoint_every=1):
                    if step == 1:
                        raise InterruptedError(f"{len(values.devices())} devices, {np.sum(np.array(values))}")
                    values = jax.device_put(np.arange(size), sharding or by_seed())

        for arguments in [("same axes", 12, by_seed()), ("no mesh", 12, None), ("indivisible", 4, by_seed())]:
            try:
                train(*arguments)
            except (InterruptedError, CheckpointError) as error:
                print(error)
    """)
    project.run(env={"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"})
    result = project.run(env={"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3", "JAX_ENABLE_X64": "1"})

    same_axes, no_mesh, indivisible = result.stdout.splitlines()
    assert (same_axes, no_mesh) == ("3 devices, 66", "1 devices, 66")
    was = "'values' was sharded over 4 cpu devices as {'seed': 4}"
    assert indivisible.startswith(f"{was}, and its shape (4,) does not divide over 3 cpu devices")
    assert f"{was}, and is now over 3 cpu devices as {{'seed': 3}}" in result.stderr
    assert f"{was}, which this start lacks, and is on the default device" in result.stderr
    assert "'values' was saved with jax_enable_x64 off" in result.stderr
