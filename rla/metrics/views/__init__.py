"""Files derived from the record. Any of them can be rebuilt from it."""
