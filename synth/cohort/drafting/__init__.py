"""Inference of a cohort's settings from a directory of recordings."""
