"""`lightning.pytorch` or `pytorch_lightning`, whichever the program uses."""

import importlib.util
import sys

from rla.integrations.extras import need

_uses_old_name = "lightning" not in sys.modules and (
    "pytorch_lightning" in sys.modules
    or (not importlib.util.find_spec("lightning") and importlib.util.find_spec("pytorch_lightning"))
)
pl = need("pytorch_lightning" if _uses_old_name else "lightning.pytorch", "lightning")
