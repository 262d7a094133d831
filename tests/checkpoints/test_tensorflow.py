import shutil
from pathlib import Path

import numpy as np
import pytest

import rla
from rla import logger, tester
from rla.errors import CheckpointError, UsageError
from tests.support import board, files_under

pytestmark = pytest.mark.slow

ROOTS = ["runs", "a[64] *?\\b"]


@pytest.fixture
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture
def keras(tf):
    import keras

    return keras


def start(root="runs", keep=2, **options):
    tester.configure("task", data_root=root)
    tester.log_files_gen()
    tester.new_saver(keep, **options)


def build(keras, seed, units=4):
    keras.utils.set_random_seed(seed)
    layers = [keras.Input((3,)), keras.layers.Dense(units), keras.layers.Dropout(0.5), keras.layers.Dense(1)]
    return {"model": keras.Sequential(layers), "optimizer": keras.optimizers.Adam(0.1)}


def train(tf, model, optimizer):
    losses = []
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(np.ones((4, 3)), training=True) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        losses.append(float(loss))
    return losses


@pytest.mark.parametrize("root", ROOTS)
def test_keras_with_dropout_goes_on_exactly_after_the_root_moved(tf, keras, root):
    start(root)
    original = build(keras, 0)
    for step in range(3):
        train(tf, **original)
        tester.time_step_holder.set_time(step)
        tester.save_checkpoint(original | {"epoch": step})
    tester.finish()
    moved = shutil.move(root, f"moved {root}")
    assert rla.runs(moved)[0].checkpoints() == [1, 2]

    fresh = build(keras, 1)
    old = tester.load_tester(tester.record_date, "task", moved)
    assert old.load_checkpoint(into=fresh) == (2, fresh | {"epoch": 2})
    assert train(tf, **fresh) == train(tf, **original)
    assert any(np.shape(value) == (3, 4) for value in old.load_checkpoint(1)[1].values())


def test_pruning_under_a_pattern_spares_a_sibling_that_matches_it(tf):
    for root in ["r6", "r[64]", "r*"]:
        start(root, keep=1)
        for step in range(1 if root == "r6" else 3):
            tester.time_step_holder.set_time(step)
            tester.save_checkpoint({"v": tf.Variable(float(step))})
    assert [rla.runs(root)[0].load_checkpoint() for root in ["r6", "r[64]", "r*"]] == [
        (0, {"v": 0}),
        (2, {"v": 2}),
        (2, {"v": 2}),
    ]


def test_plain_tensorflow_reads_the_checkpoint(tf):
    start()
    tester.save_checkpoint({"v": tf.Variable(3.0), "root": tf.Variable(4.0), "many": [tf.Variable(5.0)]})
    variable, other, inner = tf.Variable(0.0), tf.Variable(0.0), tf.Variable(0.0)
    tf.train.Checkpoint(v=variable).read(tf.train.latest_checkpoint(tester.checkpoint_dir)).expect_partial()
    tester.load_checkpoint(into={"root": other, "many": [inner]})
    assert [float(variable), float(other), float(inner)] == [3, 4, 5]


def test_a_wrong_name_or_shape_is_an_error_that_names_it(keras):
    start()
    tester.save_checkpoint(build(keras, 0))
    with pytest.raises(CheckpointError, match="no 'net'"):
        tester.load_checkpoint(into={"net": build(keras, 0)["model"]})
    with pytest.raises(CheckpointError, match="'model' does not fit"):
        tester.load_checkpoint(into=build(keras, 0, units=5))


@pytest.mark.parametrize("root", ROOTS)
def test_a_tf1_session_with_var_prefix(tf, root):
    v1 = tf.compat.v1

    def variables(value, shape=(2,)):
        return [v1.get_variable(name, initializer=np.full(shape, value, "float32")) for name in ["actor/w", "critic/w"]]

    with tf.Graph().as_default() as graph:
        variables(1)
        initialise = v1.global_variables_initializer()
        start(root, var_prefix="actor")
        graph.finalize()
        with pytest.raises(UsageError, match="default TensorFlow session"):
            tester.save_checkpoint()
        with v1.Session() as session:
            session.run(initialise)
            for step in range(3):
                tester.time_step_holder.set_time(step)
                tester.save_checkpoint()
    tester.finish()
    assert not any(str(Path.cwd()).encode() in data for data in files_under(tester.checkpoint_dir).values())
    moved = shutil.move(root, f"moved {root}")
    assert rla.runs(moved)[0].checkpoints() == [1, 2]
    old = tester.load_tester(tester.record_date, "task", moved)
    with tf.Graph().as_default(), v1.Session() as session:
        fresh = variables(0)
        session.run(v1.global_variables_initializer())
        assert old.load_checkpoint()[0] == 2
        assert np.array(session.run(fresh)).tolist() == [[1, 1], [0, 0]]
    with tf.Graph().as_default(), v1.Session(), pytest.raises(CheckpointError, match="actor/w"):
        variables(0, shape=(3,))
        old.load_checkpoint()


def resumed(original, fresh):
    with rla.start("task") as run:
        run.track(**original)
        run.checkpoint()
    with rla.start("task", resume=run.record_date) as run:
        for name in reversed(fresh):
            run.track(**{name: fresh[name]})
        list(run.steps(0))


def test_tracked_keras_objects_in_any_order(tf, keras):
    original, fresh = build(keras, 0), build(keras, 1)
    train(tf, **original)
    resumed(original, fresh)
    assert train(tf, **fresh) == train(tf, **original)
    with pytest.raises(CheckpointError, match=r"'model' cannot be restored.*shape"):
        resumed(original, build(keras, 0, units=5))
    with pytest.raises(CheckpointError, match="'optimizer' cannot be restored before it is built"):
        resumed({"optimizer": original["optimizer"]}, {"optimizer": keras.optimizers.Adam()})


def test_a_tracked_compiled_model_brings_its_optimizer(keras):
    def fit(model):
        return model.fit(np.ones((8, 3)), np.ones(8), epochs=2, shuffle=False, verbose=0).history

    models = [build(keras, seed)["model"] for seed in (0, 1)]
    for model in models:
        model.compile("adam", "mse", metrics=["mae"])
    fit(models[0])
    resumed({"model": models[0]}, {"model": models[1]})
    assert fit(models[1]) == fit(models[0])


def test_other_tracked_tensorflow_objects(tf):
    def make(seed):
        module = tf.Module()
        module.w = tf.Variable(float(seed))
        return {
            "module": module,
            "v": tf.Variable(seed),
            "rng": tf.random.Generator.from_seed(seed),
            "data": iter(tf.data.Dataset.range(9)),
        }

    original, fresh = make(1), make(2)
    next(original["data"])
    resumed(original, fresh)
    assert (float(fresh["module"].w), int(fresh["v"]), int(next(fresh["data"]))) == (1, 1, 1)
    assert fresh["rng"].normal([]) == original["rng"].normal([])


def test_a_tracked_tf1_session(tf):
    sessions = []
    for value in (1.0, 2.0):
        with tf.Graph().as_default() as graph:
            variable = tf.compat.v1.get_variable("w", initializer=value)
            sessions.append(tf.compat.v1.Session())
            sessions[-1].run(variable.initializer)
            graph.finalize()
    resumed({"session": sessions[0]}, {"session": sessions[1]})
    assert sessions[1].run(variable) == 1


def test_tensorflows_and_keras_global_generators_are_restored(tf, keras):
    def draw():
        return [
            float(tf.random.normal([])),
            float(tf.random.get_global_generator().normal([])),
            float(keras.random.normal([])),
        ]

    keras.utils.set_random_seed(0)
    with rla.start("task") as run:
        drawn = [draw() for _ in run.steps(2)]
    expected = draw()
    keras.utils.set_random_seed(1)
    with rla.start("task", resume=run.record_date) as run:
        assert [draw() for _ in run.steps(3)] == [expected] != drawn[:1]


def test_summaries_and_graphs(tf, project):
    v1 = tf.compat.v1
    start()
    with tf.Graph().as_default(), v1.Session() as session:
        summary = session.run(v1.summary.merge([v1.summary.scalar("loss", 2.0), v1.summary.histogram("h", [1.0])]))
        tester.add_graph(session)
    for step in range(45):
        tester.time_step_holder.set_time(step)
        tester.add_summary_to_logger(summary, "train")
    tester.add_summary_to_logger(summary, "eval", simple_val=True)
    logger.log_from_tf_summary(summary)
    logger.record("tensor", tf.constant(1.5))
    assert logger.getkvs() == {"loss": 2, "tensor": 1.5}
    assert [point.step for point in board(tester).Histograms("h")] == [0, 20, 40]
    assert any(node.op == "ScalarSummary" for node in board(tester).Graph().node)
    assert project.only_run().metrics("eval/loss").values.tolist() == [[44, 2]]


def test_tensors_are_logged_as_a_series_and_one_by_one(tf, project):
    values = {"narrow": tf.cast([1.5, 2.5], tf.bfloat16), "variable": tf.Variable([3, 4])}
    with rla.start("task") as run:
        run.log_series(values, tf.range(2))
        run.log({key: value[1] for key, value in values.items()}, step=2)
    stored = project.only_run().metrics().drop(columns="timestamp")
    assert stored.to_numpy().tolist() == [[0, 1.5, 3], [1, 2.5, 4], [2, 2.5, 4]]
