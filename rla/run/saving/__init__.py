"""What a checkpoint holds of a run, and how the run goes on from it."""
