"""Readers, which convert one file of a given format to raw records."""
