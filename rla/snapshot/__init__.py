"""What a run was made from: its source files, git state, command line and packages."""
