#!/usr/bin/env bash
# How root/ was made, on Python 3.10, in a folder that held only train.py. It is never made again: later versions
# must open it as it is. A new format gets a folder of its own.
python train.py
python train.py --seed 0 --kill-at 5
python train.py --seed 0
python train.py --seed 1 --kill-at 5
python -m rla sweep --name seeds --root root --grid seed=2 -- python train.py
python -m rla tag kept --root root --task values
