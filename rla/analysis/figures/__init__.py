"""Figures for papers. The numbers come from the modules beside this package."""

MAX_GROUPS = 35
