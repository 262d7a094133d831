"""A sweep that chooses its own trials: it explores, races the leaders, and tests the winner on fresh seeds.

`strategy` decides from scores alone, so that a simulation can run it. `journal` keeps its steps on disk.
"""
