"""The parts of `logging_cost.py`."""
