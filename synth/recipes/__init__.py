"""Recipes, which generate synthetic samples from training recordings."""
