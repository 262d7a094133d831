"""The files of one stored run."""
