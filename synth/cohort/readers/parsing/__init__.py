"""Parsers for text, tables, timestamps and array containers, independent of cohort settings."""
