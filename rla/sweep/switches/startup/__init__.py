"""The folder that is put on a trial's PYTHONPATH. Any other module in it would hide one of the script's."""
