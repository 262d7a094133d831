"""Changing stored runs: moving, removing and repairing them. Nothing here prints or asks."""
