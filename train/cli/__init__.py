"""Argument parsing and printing for the verbs that `train` registers through entry points."""
