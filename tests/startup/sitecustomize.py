"""Makes the frameworks cheaper to import and to leave, in each Python that a test starts.

conftest.py puts this folder on PYTHONPATH. A process that imports no framework runs as it would for a user.
"""

import atexit
import gc
import sys
from importlib.machinery import ModuleSpec


class _Imports:
    def find_spec(self, name, path=None, target=None):
        if name in ("torch", "tensorflow", "jax"):
            # They make a million objects that live on. Python would search them for garbage again and again, and
            # take them apart after the exit hooks.
            gc.set_threshold(50_000)
            atexit.register(gc.freeze)
        if name == "jax" and _is_importing("tensorflow.lite.python.util"):
            raise ModuleNotFoundError("TensorFlow Lite does without JAX", name=name)
        # With this module, TensorBoard writes its files without TensorFlow, as it does where that is not installed.
        if name == "tensorboard.compat.notf" and _is_torch_alone():
            return ModuleSpec(name, None, is_package=True)
        return None


def _is_importing(name):
    return name in sys.modules and getattr(sys.modules[name].__spec__, "_initializing", False)


def _is_torch_alone():
    """Never in one of pytest's workers, where a later test may need TensorFlow's summaries."""
    return "torch.utils.tensorboard" in sys.modules and not {"tensorflow", "pytest"} & sys.modules.keys()


sys.meta_path.insert(0, _Imports())
