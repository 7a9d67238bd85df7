"""Numba kernels of the recipes. They are imported on first use, because importing numba is slow."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["amplitude", "timing", "virtual"])
