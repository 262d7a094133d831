"""Single files to and from a server."""

from rla.sync.handlers import FTPHandler, SFTPHandler

__all__ = ["FTPHandler", "SFTPHandler"]
