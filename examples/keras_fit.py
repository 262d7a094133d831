"""`model.fit` learns a curve. Stop it and run the same command again: it goes on, bit for bit."""

import argparse

import keras
import numpy as np

from rla.integrations.keras import RlaCallback

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

keras.utils.set_random_seed(args.seed)
x = np.random.uniform(-3, 3, (4000, 1))
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(64, "tanh"), keras.layers.Dense(1)])
model.compile(keras.optimizers.Adam(1e-2), "mse")
callback = RlaCallback("curve", args, checkpoint_every=5)
model.fit(x, np.sin(2 * x), batch_size=64, epochs=args.epochs, validation_split=0.1, callbacks=[callback])
