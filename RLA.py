"""RLAssistant's import name, over rla's own singleton. See docs/migration.md.

This is a module because a folder RLA/ would collide with rla/ on macOS and Windows. With `__path__` it
still has submodules, which are those of rla/compat/.
"""

import rla.compat as _compat

__path__ = list(_compat.__path__)

from RLA.const import (
    ARCHIVE_TESTER,
    CHECKPOINT,
    CODE,
    DEFAULT_X_NAME,
    HYPARAMETER,
    LOG,
    OTHER_RESULTS,
    TMP_DATA,
)
from RLA.easy_log import logger
from RLA.easy_log.complex_data_recorder import ImgRecorder, MatplotlibRecorder
from RLA.easy_log.exp_loader import ExperimentLoader, fork_log_file_fn, update_hyper_parameters_fn
from RLA.easy_log.tester import exp_manager
from RLA.easy_log.time_step import time_step_holder
from RLA.easy_log.time_used_recorder import time_tracker
from RLA.easy_plot.plot_func_v2 import plot_func
from RLA.query_tool import experiment_data_query, single_experiment_query

__all__ = [
    "ARCHIVE_TESTER",
    "CHECKPOINT",
    "CODE",
    "DEFAULT_X_NAME",
    "HYPARAMETER",
    "LOG",
    "OTHER_RESULTS",
    "TMP_DATA",
    "ExperimentLoader",
    "ImgRecorder",
    "MatplotlibRecorder",
    "exp_manager",
    "experiment_data_query",
    "fork_log_file_fn",
    "logger",
    "plot_func",
    "single_experiment_query",
    "time_step_holder",
    "time_tracker",
    "update_hyper_parameters_fn",
]
