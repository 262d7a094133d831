"""The half of `rla check` that runs inside the script."""
