"""Mirrors runs between a data root and a remote: one algorithm over small transports.

Only the two handlers are public.
"""

from rla.sync.handlers import FTPHandler, SFTPHandler

__all__ = ["FTPHandler", "SFTPHandler"]
