"""Preparation of raw records, and their assembly into a cohort."""
