"""Which runs, and in which groups."""
