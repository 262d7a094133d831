"""What logging costs, against a bare write and against peers. Rows have 20 floats; CSV and TensorBoard are on.

The first run installs the peers into `.venv-peers`, or the folder that RLA_PEERS_VENV names.
"""

import argparse
import importlib

from report import Report

# Memory is measured first, and the parts that bring torch into the process come last.
PARTS = ["long_run", "rows", "start_up", "output", "peers", "stalls", "cartpole", "summary_writer"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    report = Report("Logging")
    for part in parser.parse_args().only:
        importlib.import_module(f"speed.{part}").measure(report)
    report.exit()
