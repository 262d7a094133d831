"""Deleting, copying and looking at stored runs."""

from rla.compat._log_tools import ArchiveLogTool, DeleteLogTool, Filter, MigrateLogTool, PrettyPlotterTool, ViewLogTool

__all__ = ["ArchiveLogTool", "DeleteLogTool", "Filter", "MigrateLogTool", "PrettyPlotterTool", "ViewLogTool"]
