"""The torch and TensorFlow checkpoints of format version 1 load, and training goes on from them."""

import shutil

import pytest

import rla
from tests.format_1.frameworks import LEARNERS, train
from tests.support import REPOSITORY

pytestmark = pytest.mark.parametrize("framework", LEARNERS)


@pytest.fixture
def root():
    return shutil.copytree(REPOSITORY / "tests/format_1/framework_root", "root")


def losses(framework, count):
    """Approximate, because another processor may round differently from the one that made the root."""
    _, learn = LEARNERS[framework]()
    return pytest.approx([learn() for _ in range(count)], rel=1e-4)


def test_a_failed_run_goes_on_with_its_weights_optimizer_and_generators(root, framework):
    assert train(framework, root).resumed_from == 2
    (run,) = rla.runs(root, framework)
    assert run.status == "finished" and list(run.metrics()["loss"]) == losses(framework, 6)


def test_the_singletons_checkpoint_loads(root, framework):
    (run,) = rla.runs(root, f"{framework}-saver")
    objects, learn = LEARNERS[framework]()
    old = rla.Tester.load_tester(run.record_date, run.task, root)
    if session := objects.get("session"):
        with session:
            old.load_checkpoint()
            assert learn() == 0.25
        return
    _, objects = old.load_checkpoint(into=objects if framework == "keras" else None)
    trained, learn = LEARNERS[framework]()
    learn()
    assert weights(objects["model"]) == pytest.approx(weights(trained["model"]), rel=1e-4)


def weights(model):
    arrays = model.get_weights() if hasattr(model, "get_weights") else model.state_dict().values()
    return [float(value) for array in arrays for value in array.flatten()]
