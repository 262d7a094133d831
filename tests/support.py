"""Helpers that run rla in a real process and read its files back without it."""

import csv
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import rla

REPOSITORY = Path(__file__).parent.parent
PASSWORD = "tr0ub4dor-and-3"
QUIET = {"LOG_USED": ["csv", "json", "tensorboard"]}
_PRELUDE = "import os, signal, sys, time\nimport rla\nfrom rla import logger, tester\n"


class Project:
    """A folder with a training script, run as a user would run it."""

    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "runs"
        self.processes = []

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    def script(self, code):
        self.write("train.py", _PRELUDE + textwrap.dedent(code))
        return self

    def spawn(self, *arguments, env=None, program="train.py", **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL} | options
        process = subprocess.Popen(
            [sys.executable, str(program), *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | (env or {}),
            encoding="utf-8",
            **options,
        )
        self.processes.append(process)
        return process

    def run(self, *arguments, status=0, **options):
        process = self.spawn(*arguments, **options)
        stdout, stderr = process.communicate(timeout=300)
        assert process.returncode == status, f"{stdout}\n{stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.run(
            ["git", *identity, *arguments], cwd=self.folder, check=True, capture_output=True, encoding="utf-8"
        ).stdout

    def commit_all(self):
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-q", "-m", "start")

    def only_run(self):
        (run,) = rla.runs(self.root)
        return run


def require(is_there, what):
    if not is_there:
        assert not os.environ.get("CI"), f"CI needs {what}"
        pytest.skip(f"needs {what}")


def wait_for_line(process, text):
    for line in process.stdout:
        if line.startswith(text):
            return line.strip()
    raise AssertionError(f"the process ended before printing {text!r}:\n{process.stderr.read()}")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def manifest(run):
    return strict_json(Path(run.log_dir, "run.json").read_bytes())


def edit_manifest(run, **entries):
    Path(run.log_dir, "run.json").write_text(json.dumps(manifest(run) | entries))


def json_rows(run, name="progress.json"):
    return [strict_json(line) for line in Path(run.log_dir, name).read_bytes().splitlines()]


def csv_rows(run):
    with Path(run.log_dir, "progress.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file, strict=True)
    return [dict(zip(header, row, strict=True)) for row in rows]


def board(run):
    """The run's events, as TensorBoard's own loader sees them."""
    from tensorboard.backend.event_processing.event_accumulator import STORE_EVERYTHING_SIZE_GUIDANCE, EventAccumulator

    return EventAccumulator(str(Path(run.log_dir, "tb", "events")), STORE_EVERYTHING_SIZE_GUIDANCE).Reload()


def steps_in_every_view(run, key):
    """The steps at which `key` was logged, after checking that the reader and all views agree on them."""
    steps = list(run.metrics(key)["time-step"])
    assert [int(row["time-step"]) for row in csv_rows(run) if row.get(key)] == steps
    assert [row["time-step"] for row in json_rows(run) if key in row] == steps
    assert [point.step for point in board(run).Scalars(key)] == steps
    assert manifest(run)["summary"][key]["count"] == len(steps)
    return steps


def history(run):
    return run.metrics().drop(columns="timestamp")


def files_under(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def warnings_in(text):
    return [line for line in text.splitlines() if line.startswith("rla: warning:")]
