"""Storing, sharing and inspecting results."""
