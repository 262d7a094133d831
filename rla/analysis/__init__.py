"""Reading stored runs. Only loading a checkpoint or a tester runs a pickle.

`import rla` loads `catalog`, `stored` and `legacy`, so these three import the rest on first use.
"""
