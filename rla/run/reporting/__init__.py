"""Keeps the files that describe a run true, up to its end."""
