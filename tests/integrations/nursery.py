"""Imports the frameworks once, then forks a process for each script that it is asked to run."""

import gc
import importlib
import json
import os
import runpy
import sys


def serve():
    """Returns only in a child, which then runs and ends as any Python program does."""
    for line in sys.stdin:
        if not (pid := os.fork()):
            return json.loads(line)
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    os._exit(0)


for module in sys.argv[1:]:
    importlib.import_module(module)
gc.freeze()
job = serve()
os.setsid()
os.chdir(job["folder"])
os.environ.update(job["env"])
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
output = os.open(job["output"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
os.dup2(output, 1)
os.dup2(output, 2)
sys.argv, sys.path[0] = job["argv"], os.path.dirname(job["argv"][0])
# `run_path` would put this module back as `__main__` before the exit handlers run.
sys.modules["__main__"].__file__ = sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
