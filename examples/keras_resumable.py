"""A Keras model with dropout learns two spirals. Kill it and run the same command again: it goes on, bit for bit."""

import argparse

import keras
import numpy as np
import tensorflow as tf

import rla


def spirals(size: int) -> tuple[np.ndarray, np.ndarray]:
    labels = np.random.randint(2, size=size)
    radius = np.random.uniform(0.1, 1, size)
    angle = 8 * radius + np.pi * labels + np.random.normal(0, 0.2, size)
    return (3 * radius * [np.cos(angle), np.sin(angle)]).T.astype("float32"), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="runs")
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--checkpoint-every", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    keras.utils.set_random_seed(args.seed)
    tf.config.experimental.enable_op_determinism()
    layers = [keras.layers.Dense(64, "relu"), keras.layers.Dropout(0.1), keras.layers.Dense(64, "relu")]
    model = keras.Sequential([keras.Input((2,)), *layers, keras.layers.Dense(2)])
    optimizer = keras.optimizers.Adam(3e-3)

    @tf.function
    def train_step(points: tf.Tensor, labels: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            logits = model(points, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return {"loss": loss, "accuracy": tf.reduce_mean(tf.cast(tf.argmax(logits, 1) == labels, "float32"))}

    with rla.start("spirals", {"seed": args.seed, "steps": args.steps}, root=args.root, resume="auto") as run:
        run.track(model=model, optimizer=optimizer)
        for _ in run.steps(args.steps, checkpoint_every=args.checkpoint_every):
            run.log(train_step(*spirals(128)))


if __name__ == "__main__":
    main()
