"""Images, figures and videos: a file by step in the results directory, and an event for TensorBoard."""
