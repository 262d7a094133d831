"""Runs the small training once per file operation of its saves, with a fault at that operation.

A program of its own, because it forks and kills. Prints how many faults it tried, by operation.
"""

import collections
import contextlib
import errno
import io
import json
import os
import pathlib
import signal
import sys
import threading
import traceback

import rla
from rla.errors import CheckpointError
from tests.run.training import assert_same_outcome, train

FAULT = sys.argv[1]
OPTIONS = {"total": 6, "every": 2, "keep": 1}


def arm(countdown, report):
    def reach(operation):
        nonlocal countdown
        if threading.current_thread().name == "rla-checkpoint" and (countdown := countdown - 1) == -1:
            os.write(report, operation.encode())
            if FAULT == "kill":
                signal.raise_signal(signal.SIGKILL)
            raise OSError(errno.EIO, "injected")

    def guarded(name, function):
        return lambda *args, **kwargs: reach(name) or function(*args, **kwargs)

    class TornFile(io.FileIO):
        def write(self, data):
            data = bytes(data)
            super().write(data[: len(data) // 2])
            reach("write")
            super().write(data[len(data) // 2 :])
            return len(data)

    for name in ["fsync", "rename", "replace", "mkdir", "rmdir", "unlink"]:
        setattr(os, name, guarded(name, getattr(os, name)))
    if sys.version_info < (3, 11):
        for name in ["mkdir", "rmdir", "unlink"]:
            setattr(pathlib._normal_accessor, name, getattr(os, name))
    real_open = pathlib.Path.open
    pathlib.Path.open = lambda path, mode="r", *a, **k: (
        TornFile(path, "w") if mode == "wb" else real_open(path, mode, *a, **k)
    )


def train_with_fault(root, countdown):
    """The operation that failed, or "" if the saves have fewer operations."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            arm(countdown, writer)
            # A second start saves step 1 again, over the checkpoint it resumed from.
            with rla.start("task", {"lr": 1}, root=root, resume="auto", keep=1) as run:
                run.track(**rla.runs(root)[0].load_checkpoint()[1])
                list(run.steps(2))
                run.checkpoint(wait=True)
                raise KeyboardInterrupt
        except KeyboardInterrupt:
            with contextlib.suppress(CheckpointError):
                train(root, **OPTIONS)
        except CheckpointError:
            pass
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    os.close(writer)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL)
    with open(reader) as pipe:
        return pipe.read()


if __name__ == "__main__":
    if sys.argv[2:]:
        import torch  # noqa: F401
    train("reference", **OPTIONS)
    tried = collections.Counter()
    while True:
        root = f"runs-{tried.total()}"
        train(root, stop_at=2, **OPTIONS)
        if not (operation := train_with_fault(root, tried.total())):
            break
        tried[operation] += 1
        (stored,) = rla.runs(root)
        assert stored.load_checkpoint()[0] in (1, 3, 5)
        if stored.status != "finished":
            train(root, **OPTIONS)
        assert_same_outcome(root, "reference")
    print(json.dumps(tried))
