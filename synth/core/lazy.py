"""Libraries that are slow to import, as attributes that import them on access: `lazy.pandas.DataFrame`.

`lazy_loader.load` is unsuitable for them. It puts a proxy in `sys.modules`, which `inspect.stack()` and
scipy's array API checks then load, and torch fails to initialise under the proxy.
"""

# ruff: noqa: F401

from importlib import import_module
from typing import TYPE_CHECKING

_LIBRARIES = "edfio fsspec joblib matplotlib pandas scipy sklearn threadpoolctl torch wfdb xarray"

if TYPE_CHECKING:
    import edfio
    import fsspec
    import joblib
    import matplotlib.figure
    import pandas
    import scipy
    import sklearn
    import threadpoolctl
    import torch
    import wfdb
    import xarray
else:

    def __getattr__(name: str) -> object:
        if name not in _LIBRARIES.split():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name == "matplotlib":  # it does not import its submodules on access
            import_module("matplotlib.figure")
        return import_module(name)
