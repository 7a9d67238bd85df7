"""Fidelity, diversity and privacy measures of a dataset, their plots, and the report."""
