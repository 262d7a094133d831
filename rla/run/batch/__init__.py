"""`rla.start_many`: one open run, the batch, does the training, and each member has its own record and manifest."""
