"""Going on from a stored run."""

from rla.compat._loader import ExperimentLoader, exp_loader, fork_log_file_fn, update_hyper_parameters_fn

__all__ = ["ExperimentLoader", "exp_loader", "fork_log_file_fn", "update_hyper_parameters_fn"]
