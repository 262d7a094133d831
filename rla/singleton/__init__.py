"""The rules that only `Tester` has."""
