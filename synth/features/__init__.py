"""Spectral and statistical primitives, and the steps that turn signals into feature rows."""
