"""Capturing state, committing it to disk, and getting it back."""
