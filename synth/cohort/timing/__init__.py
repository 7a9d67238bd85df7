"""Sampling clocks, resampling and time-locked responses."""
