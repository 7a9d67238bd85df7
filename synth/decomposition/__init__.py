"""Decomposition of signals into modes, and alignment of modes across recordings."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from synth.decomposition import sifters

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["sifters"])  # it imports numba
