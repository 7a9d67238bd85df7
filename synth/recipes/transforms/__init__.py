"""Recipes that transform one recording, alone or with partners from its stratum."""
