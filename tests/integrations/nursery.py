"""Imports the frameworks once, then forks a process for each script that it is asked to run."""

import atexit
import gc
import importlib
import json
import os
import runpy
import sys


def serve():
    """Returns only in a child."""
    for line in sys.stdin:
        if not (pid := os.fork()):
            return json.loads(line)
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    os._exit(0)


sys.modules["gcsfs"] = None  # or Lightning would import it in each script, to ask whether a folder is a bucket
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
status = 0
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
except SystemExit as request:
    status = request.code or 0
except BaseException:
    sys.excepthook(*sys.exc_info())
    status = 1
# As Python ends, but without taking the frameworks apart, which costs more than most of the scripts.
atexit._run_exitfuncs()
sys.stdout.flush()
sys.stderr.flush()
os._exit(status)
