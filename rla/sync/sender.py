"""The trainer's side of background sending: starts the worker, relays its warnings, and ends it in time."""

from __future__ import annotations

import ast
import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable

from rla.config import Config
from rla.errors import ConfigError
from rla.store.paths import RunPaths
from rla.sync.remote import command_for, remote_of
from rla.text import notices

# The job comes through the pipe, because other users can read a command line. It is read unbuffered, so
# that the next byte, which says that the run has ended, stays in the pipe.
_BOOTSTRAP = (
    "import json, sys; job = json.loads(open(0, 'rb', 0, closefd=False).readline()); sys.path[:] = job['path']; "
    "from rla.sync.worker import main; main(job)"
)


def start_sender(config: Config, run: RunPaths, warn: notices.Warn) -> Callable[[], None]:
    """Returns what to call once the run's last file is written."""
    try:
        return _Sender(config, run, warn).finish
    except (ConfigError, OSError) as error:
        warn(f"SEND_LOG_FILE is on, but the run will not be sent. {error}")
        return lambda: None


class _Sender:
    def __init__(self, config: Config, run: RunPaths, warn: notices.Warn) -> None:
        setting = config.values["REMOTE_SETTING"]
        self._config, self._run, self._warn = config, run, warn
        self._exit_seconds = setting["exit_seconds"]
        job = {
            "remote": remote_of(config),
            "root": str(run.root),
            "run": run[1:],
            "interval": setting["interval_seconds"],
            "exit_seconds": self._exit_seconds,
            "parent": os.getpid(),
            "path": [os.path.abspath(folder) for folder in sys.path],
        }
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd=run.log,
            start_new_session=True,  # out of reach of Ctrl-C
        )
        self._tell(json.dumps(job).encode() + b"\n")
        self._relay = threading.Thread(target=self._relay_warnings, name="rla-sync", daemon=True)
        self._relay.start()

    def finish(self) -> None:
        self._warn = notices.warn  # the run's files must not change any more
        self._tell(b"\n")
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(self._exit_seconds)
        finally:
            self._process.kill()
        self._relay.join(1)
        if self._process.poll() != 0:
            command = command_for("push", self._run, self._config.path or "CONFIG")
            notices.warn(f"not all of the run reached the remote. Send the rest with: {command}")
        if self._process.stdin:
            self._process.stdin.close()

    def _tell(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            while data and self._process.stdin:
                data = data[self._process.stdin.write(data) :]

    def _relay_warnings(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                with contextlib.suppress(ValueError, SyntaxError):
                    self._warn(str(ast.literal_eval(line.decode())))
