"""Adapters for other libraries. The modules `sb3`, `lightning` and `keras` each import their framework."""

from rla.integrations.python_logging import capture_logging

__all__ = ["capture_logging"]
