"""Differential privacy for a subject: the mechanism, its ledger, and `recipe=private`."""
