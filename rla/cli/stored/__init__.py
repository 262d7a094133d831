"""The commands that work on stored runs. They import numpy, pandas and matplotlib only when they need them."""
