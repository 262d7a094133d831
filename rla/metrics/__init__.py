"""The record of a run's rows, and the views derived from it."""
