"""Copies the state of a graph of objects, and puts it back into the same objects of another process."""

# Importing them registers them. Not from `tracker`, since the handler of worker processes uses a tracker itself.
from rla.state import by_kind, handlers  # noqa: F401
