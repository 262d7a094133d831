"""The folder that `rla run` puts on PYTHONPATH. Any other module in it would hide one of the script's."""
