"""Copies the state of tracked objects, and puts it back into the same objects."""
