"""`rla check`: tries a script's resume with a real kill, and says what was not restored."""
