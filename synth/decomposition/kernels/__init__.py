"""Numba kernels for sifting, which operate on plain arrays."""
