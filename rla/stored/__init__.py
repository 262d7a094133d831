"""One stored run, and the readers of its files."""
