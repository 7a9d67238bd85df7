"""The xarray.Dataset that `synth.open` and `synth.make` return."""

from copy import deepcopy
from typing import Any

import xarray as xr

from synth.artifacts.format.artifact import SOURCE_KEY, Artifact
from synth.artifacts.format.attributes import encode_attributes
from synth.artifacts.format.copies import COPY_COORDINATE, find_copied_samples


class Dataset(xr.Dataset):
    """A Dataset whose attributes are lists and mappings, which `to_netcdf` encodes as they are on disk."""

    __slots__ = ()

    def to_netcdf(self, *args: Any, **kwargs: Any) -> Any:
        encoded = self.copy()
        encoded.attrs = encode_attributes(self.attrs)
        return xr.Dataset.to_netcdf(encoded, *args, **kwargs)


def convert_to_xarray(artifact: Artifact) -> xr.Dataset:
    variables = {name: (artifact.dimensions[name], values) for name, values in artifact.variables.items()}
    attributes = {name: value for name, value in artifact.attributes.items() if name != "coordinates"}
    coordinates = {name: (name, *axis) for name, axis in artifact.compute_axis_coordinates().items()}
    variables = artifact.open_streamed_arrays() | variables
    dataset = Dataset(variables, coordinates, deepcopy(attributes))
    dataset = dataset.set_coords(artifact.coordinate_names)
    if artifact.kind == "dataset" and (is_copy := find_copied_samples(artifact)).any():
        dataset.coords[COPY_COORDINATE] = "sample", is_copy
    dataset.encoding[SOURCE_KEY] = artifact
    return dataset
