"""`python -m faults.reader ROOT`: reads runs while they are written, until its input closes. Prints how many."""

import contextlib
import random
import select
import sys
import time
from pathlib import Path

import rla
from faults import invariants

if __name__ == "__main__":
    root, reads = Path(sys.argv[1]), 0
    while not select.select([sys.stdin], [], [], 0)[0]:
        runs = rla.runs(root) if (root / "log").exists() else []
        for run in random.sample(list(runs), min(len(runs), 5)):
            invariants.check_history(run)
            invariants.check_checkpoint(run)
            reads += 1
        if any(run.summary for run in runs):
            runs.table()
            with contextlib.suppress(rla.errors.ConfigError):  # a restart may just have superseded the only rows
                runs.curves("loss", band="std")
        time.sleep(0.1)
    print(reads)
