"""Behind `rla.start_many`: one open run, the batch, trains, and each member has its own record and manifest."""
