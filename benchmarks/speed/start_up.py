"""From `import rla` to a started run, against `import numpy`."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from report import Report

from speed.loggers import VIEWS


def measure(report: Report) -> None:
    """Timed inside fresh interpreters, in a git repository with a YAML config, a .gitignore and 20 source files."""
    start_run = (
        "from rla import tester; tester.set_hyper_param(lr=1e-3, seed=0); "
        "tester.configure('benchmark', 'rla_config.yaml'); tester.log_files_gen()"
    )
    times: dict[str, list[float]] = {"import numpy": [], start_run: []}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rla_config.yaml").write_text(f"LOG_USED: {VIEWS}\n")
        Path(folder, ".gitignore").write_text("runs/\n*.pyc\nrla_config.yaml\n")
        for index in range(20):
            Path(folder, f"module_{index}.py").write_text("value = 1\n" * 300)
        for command in ["init -q", "add -A", "-c user.name=a -c user.email=a@example.com commit -qm start"]:
            subprocess.run(["git", *command.split()], cwd=folder, check=True)
        for _ in range(21):
            for code, values in times.items():
                timed = f"import time; start = time.perf_counter(); {code}; print(time.perf_counter() - start)"
                values.append(float(subprocess.check_output([sys.executable, "-c", timed], cwd=folder)))
    numpy, started = (statistics.median(values) for values in times.values())
    report.figure("import numpy", f"{numpy * 1000:.0f} ms")
    report.figure("import rla, through log_files_gen()", f"{started * 1000:.0f} ms")
    report.target("  against import numpy", started / numpy, at_most=2)
