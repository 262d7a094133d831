"""Finding stored runs' files."""

from rla.compat._selection import experiment_data_query, single_experiment_query

__all__ = ["experiment_data_query", "single_experiment_query"]
