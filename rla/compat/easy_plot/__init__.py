"""Figures from stored runs."""
