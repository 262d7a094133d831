"""Restores objects from a plain dict by name: what format 1 tracked, and what `save_checkpoint` stores.

Such a dict does not say which object was which, so each is found by its position.
"""
