"""The groups of calls that `Tester` inherits. None is used alone."""
