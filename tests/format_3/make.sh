#!/usr/bin/env bash
# How root/ was made, on Python 3.11 with torch 2.13, in a folder that held only train.py.
# It is never made again: later versions must open it as it is.
python train.py root
python train.py root 9
