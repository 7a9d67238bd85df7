"""Detection of duplicate recordings."""
