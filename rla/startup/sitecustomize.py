"""Python runs this as it starts under `rla run`. That may be any Python, also one without rla."""

import importlib.machinery
import importlib.util
import os
import sys


def _run_hidden_file() -> None:
    """The `sitecustomize` that would have run without rla."""
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _capture() -> None:
    if "RLA_CAPTURE" in os.environ and importlib.util.find_spec("rla"):
        from rla.capturing import begin

        begin()


if __name__ == "sitecustomize":
    try:
        _run_hidden_file()
    finally:
        _capture()
