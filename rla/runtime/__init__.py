"""The Python process around a run: its signals and exit, its stack, its optional packages."""
