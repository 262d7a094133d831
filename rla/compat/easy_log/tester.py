"""The singleton, and loading by task and record date."""

from rla.compat._loader import fork_tester_log_files, import_hyper_parameters, load_from_record_date
from rla.tester import Tester, exp_manager, tester

__all__ = [
    "Tester",
    "exp_manager",
    "fork_tester_log_files",
    "import_hyper_parameters",
    "load_from_record_date",
    "tester",
]
