"""Comparisons, studies and tuning, which each combine many runs."""
