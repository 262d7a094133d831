"""For a reader that stays open while runs are written."""
