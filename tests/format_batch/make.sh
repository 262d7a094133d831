#!/usr/bin/env bash
# How root/ was made, on Python 3.11 with jax 0.10, in a folder that held only train.py.
# It is never made again: later versions must open it as it is.
python train.py root
python train.py root 4
