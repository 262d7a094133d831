"""From many runs to curves and scores."""
