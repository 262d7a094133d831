"""Runs a command once per cell of a grid, from frozen source, until every cell has finished. Also reruns."""
