"""The program that made framework_root. Each framework is imported only by its learner, as in its users' programs."""

import contextlib
import sys

import numpy

import rla
from rla import tester

CONFIG = {"LOG_USED": ["csv"]}


def torch_learner():
    import torch

    torch.manual_seed(0)
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)

    def learn():
        optimizer.zero_grad()
        (loss := model(torch.rand(4, 3)).square().mean()).backward()
        optimizer.step()
        return loss.item()

    return {"model": model, "optimizer": optimizer}, learn


def keras_learner():
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dropout(0.5), keras.layers.Dense(1)])
    optimizer = keras.optimizers.Adam(0.1)

    def learn():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(numpy.random.rand(4, 3), training=True) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return float(loss)

    return {"model": model, "optimizer": optimizer}, learn


def tf1_learner():
    import tensorflow as tf

    with tf.Graph().as_default():
        weight = tf.compat.v1.get_variable("weight", initializer=1.0)
        halve = weight.assign(weight / 2)
        session = tf.compat.v1.Session()
        session.run(weight.initializer)
    return {"session": session}, lambda: float(session.run(halve))


LEARNERS = {"torch": torch_learner, "keras": keras_learner, "tf1": tf1_learner}


def train(framework, root, fail_at=None):
    objects, learn = LEARNERS[framework]()
    with rla.start(framework, root=root, config=CONFIG, keep=1, resume="auto") as run:
        run.track(**objects)
        for step in run.steps(6, checkpoint_every=3):
            run.log({"loss": learn()})
            if step == fail_at:
                raise InterruptedError
    return run


def save_with_the_singleton(framework, root):
    """After one step of learning."""
    objects, learn = LEARNERS[framework]()
    learn()
    tester.configure(f"{framework}-saver", CONFIG, data_root=root)
    tester.log_files_gen()
    with contextlib.ExitStack() as stack:
        if session := objects.pop("session", None):
            stack.enter_context(session)
        tester.new_saver(max_to_keep=1)
        tester.save_checkpoint(objects or None)


if __name__ == "__main__":
    with contextlib.suppress(InterruptedError):
        train(sys.argv[1], "framework_root", fail_at=3)
    save_with_the_singleton(sys.argv[1], "framework_root")
