"""rla's own handlers. Each names its classes by text, so that no framework or simulator is imported."""
