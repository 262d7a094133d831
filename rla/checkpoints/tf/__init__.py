"""TensorFlow 2, Keras 3 and TensorFlow 1. Nothing here imports them before it must."""
