"""`rla import`: runs from the event files and CSV files of other tools. docs/importing.md describes it."""
