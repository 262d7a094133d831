"""Starts scripts as forks of a process that has their imports loaded, since importing takes most of a short run."""

import gc
import importlib
import json
import os
import runpy
import select
import signal
import subprocess
import sys
from pathlib import Path


class ForkServer:
    """Has one child at a time, which it stands for as a Popen would."""

    def __init__(self, imports: list[str]) -> None:
        command = [sys.executable, __file__, *imports]
        self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._pid = 0
        self._status: int | None = 0

    def start(self, arguments: list[str], folder: Path, output: Path) -> None:
        assert self._server.stdin and self._status is not None
        output.write_bytes(b"")
        self._server.stdin.write(json.dumps([arguments, str(folder), str(output)]).encode() + b"\n")
        self._pid, self._status = self._read(), None

    def wait(self, seconds: float | None = None) -> int | None:
        """The child's status, or None if it still runs after this long."""
        if self._status is None and select.select([self._server.stdout], [], [], seconds)[0]:
            self._status = self._read()
        return self._status

    def kill(self) -> None:
        if self._status is None:
            os.kill(self._pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._server.communicate()

    def _read(self) -> int:
        assert self._server.stdout
        return int(self._server.stdout.readline())


def serve() -> None:
    """Returns in each child, so that the script ends through the interpreter's own exit."""
    pid = 0
    for request in sys.stdin:
        # Reaped only now, so that a late kill cannot hit another process with the same id.
        if pid:
            os.waitpid(pid, 0)
        pid = os.fork()
        if not pid:
            run_script(*json.loads(request))
            return
        print(pid, flush=True)
        end = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        assert end is not None
        print(end.si_status if end.si_code == os.CLD_EXITED else -end.si_status, flush=True)


def run_script(arguments: list[str], folder: str, output: str) -> None:
    os.chdir(folder)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(output, os.O_WRONLY), 1)
    os.dup2(1, 2)
    sys.argv, sys.path[0] = arguments, folder
    runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        importlib.import_module(name)
    # A child's full collection of all these would outlast the time until its kill, so it might never get to save.
    gc.freeze()
    serve()
