#!/usr/bin/env bash
# How root/ was made, on Python 3.10, in a folder that held only train.py. It is never made again: later versions
# must open it as it is. A new format gets a folder of its own.
python train.py
python train.py --seed 0 --kill-at 5
python train.py --seed 0
python train.py --seed 1 --kill-at 5
python -m rla sweep --name seeds --root root --grid seed=2 -- python train.py
python -m rla tag kept --root root --task values

# And framework_root/, on Python 3.11 with torch 2.13, TensorFlow 2.22 and Keras 3.16, in one that held only frameworks.py.
for framework in torch keras tf1; do python frameworks.py $framework; done

# And sb3_root/, on Python 3.11 with stable-baselines3 2.9 and gymnasium 1.4, in one that held only sb3.py.
for algorithm in PPO SAC; do setsid --wait python sb3.py $algorithm sb3_root 40; done
