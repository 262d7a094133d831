"""Figures for papers. The numbers come from the modules beside this package."""

MAX_GROUPS = 35


class Formula(str):
    """A label that a program wrote for matplotlib, and that may hold mathematics. Any other text is drawn as it is."""
