"""Inspecting results: their description, their differences, and the subjects they depend on."""
