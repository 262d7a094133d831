"""Stands aside for `rla.logger`, so that what a program assigns on one shows on the other."""

import sys

from rla import logger

sys.modules[__name__] = logger
