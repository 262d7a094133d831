"""Notices what a script does that a resume would get wrong."""
