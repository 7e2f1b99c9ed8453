"""General refactorings. Each checks its preconditions, and then edits a `Patch` or refuses."""
