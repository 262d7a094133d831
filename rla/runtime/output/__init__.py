"""Keeps what the process prints. The relay imports this package without the rest of rla, so it stays light."""
