"""The scripts that simulator_kills.py kills, and a fast way to start them."""
