"""Decompose recordings into intrinsic mode functions and recombine them into synthetic datasets."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("__version__")
