"""Neural networks and their training loop. The modules that import torch or scipy load on first use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
