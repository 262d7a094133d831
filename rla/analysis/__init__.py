"""Reading stored runs. Only loading a checkpoint or a tester runs a pickle.

`import rla` loads `catalog`, so that imports the rest on first use.
"""
