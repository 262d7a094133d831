"""A row of 20 floats in rla and in each peer, and whether it outlasts a SIGKILL."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from report import Report

from speed import loggers

REPOSITORY = Path(__file__).parents[2]
PEERS = {
    "elements": "elements, JSONL only",
    "trackio": "Trackio",
    "wandb": "W&B, offline",
    "stable_baselines3": "stable-baselines3",
    "aim": "Aim",
    "mlflow": "MLflow's file store",
}
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
}
ROUNDS, ROWS = 3, 5000


def peers_python() -> Path:
    folder = os.environ.get("RLA_PEERS_VENV", REPOSITORY / ".venv-peers")
    subprocess.run(["bash", REPOSITORY / "scripts/setup.sh", "peers", folder], check=True)
    return Path(folder, "bin/python")


def run_logger(python: Path, name: str, rows: int, *kill: str) -> tuple[str, bool]:
    """What the process printed last, and whether its files have the last row."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as home:
        settings = NO_TELEMETRY | {"HOME": home, "MLFLOW_ALLOW_FILE_STORE": "true"}
        command = [python, loggers.__file__, name, folder, str(rows), *kill]
        result = subprocess.run(command, cwd=home, env=os.environ | settings, capture_output=True, text=True)
        if result.returncode > 0:
            sys.exit(f"{name} failed:\n{result.stderr}")
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        has_last_row = any(loggers.LAST_KEY.encode() in path.name.encode() + path.read_bytes() for path in files)
    return result.stdout.rstrip().rpartition("\n")[2], has_last_row


def measure(report: Report) -> None:
    pythons = dict.fromkeys(["bare", "rla"], Path(sys.executable)) | dict.fromkeys(PEERS, peers_python())
    times: dict[str, list[float]] = {name: [] for name in pythons}
    for _ in range(ROUNDS):
        for name, python in pythons.items():
            seconds, has_last_row = run_logger(python, name, ROWS)
            assert has_last_row or name == "bare", f"even after closing, the last row of {name} cannot be found"
            times[name].append(float(seconds) / ROWS * 1e6)
    medians = {name: statistics.median(values) for name, values in times.items()}
    report.figure("bare write and flush of a CSV line", f"{medians['bare']:.0f} us")
    for name, label in ({"rla": "rla"} | PEERS).items():
        kept = sum(run_logger(pythons[name], name, 100, "kill")[1] for _ in range(3))
        report.figure(label, f"{medians[name]:.0f} us; the last row outlasted {kept} of 3 kills")
    report.target("rla against the fastest peer", medians["rla"] / min(medians[name] for name in PEERS), at_most=1)
