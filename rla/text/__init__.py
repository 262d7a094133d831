"""Text for people: warnings, tables, encodings, and keeping secrets out of it."""
