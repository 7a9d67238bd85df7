"""Cohorts from in-memory data: arrays, DataFrames and Epochs."""
