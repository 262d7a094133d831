"""Python runs this as it starts in a trial with a True or False. That may be any Python, also one without rla."""

import importlib
import importlib.util
import os
import sys

if __name__ == "sitecustomize":
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    this = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)  # the one that this file hides
    finally:
        sys.modules.setdefault(__name__, this)
        if importlib.util.find_spec("rla"):
            from rla.sweep.switches.parsers import begin

            begin()
