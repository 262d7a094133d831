"""Copies the state of a graph of objects, and puts it back into the same objects of another process."""
