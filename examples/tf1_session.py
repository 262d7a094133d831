"""A TensorFlow 1 graph under the singleton API. Kill it and run the same command again: it goes on, bit for bit."""

import argparse

import numpy as np
import tensorflow.compat.v1 as tf

from rla import logger, tester


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="runs")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    tf.disable_eager_execution()
    # Randomness comes from numpy: the state of a graph's random operations cannot be saved.
    np.random.seed(args.seed)
    x = tf.placeholder(tf.float32, [None, 1])
    with tf.variable_scope("model"):
        hidden, bias, output = (
            tf.get_variable(name, initializer=np.random.normal(0, scale, shape).astype("float32"))
            for name, scale, shape in [("hidden", 1, (1, 32)), ("bias", 1, (32,)), ("output", 0.1, (32, 1))]
        )
    loss = tf.reduce_mean(tf.square(tf.tanh(x @ hidden + bias) @ output - tf.sin(x)))
    train = tf.train.AdamOptimizer(1e-2).minimize(loss)
    summary = tf.summary.histogram("weights/output", output)

    tester.set_hyper_param(seed=args.seed, steps=args.steps)
    tester.configure("sine", data_root=args.root)
    tester.log_files_gen(resume="auto")
    tester.new_saver(max_to_keep=3)

    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        if tester.resumed_from is None:
            first = 0
            tester.add_graph(session)
        else:
            first = tester.load_checkpoint()[0] + 1
        for step in range(first, args.steps):
            tester.time_step_holder.set_time(step)
            _, value = session.run([train, loss], {x: np.random.uniform(-3, 3, (64, 1))})
            logger.ma_record_tabular("loss", value, record_len=20, freq=100)
            logger.dump_tabular()
            tester.add_summary_to_logger(session.run(summary), "weights", freq=100)
            if (step + 1) % 250 == 0:
                tester.save_checkpoint()


if __name__ == "__main__":
    main()
