"""The IMF store, the dataset and the signature pack as zarr groups, and the saved recipe."""

import lazy_loader

# These modules import the recipes, pandera, xarray and zarr, so they are loaded on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, ["recipe", "validation", "xarray_dataset", "zarr_io"]
)
