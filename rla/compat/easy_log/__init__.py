"""Logging, loading and tidying."""
