"""Predictions, their scores and confidence intervals, and the objective that defines them."""
