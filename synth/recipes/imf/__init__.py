"""Recipes that operate on intrinsic mode functions (IMFs)."""
