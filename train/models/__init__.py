"""Classifiers and regressors that implement `Model`."""
