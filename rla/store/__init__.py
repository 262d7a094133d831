"""Where a run's files go, and how they get there safely."""
