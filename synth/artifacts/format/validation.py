"""The pandera schemas of the store, the dataset and the signature pack."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from pandera.errors import SchemaError
from pandera.xarray import Check, Coordinate, DatasetSchema, DataVar

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.copies import COPY_COORDINATE
from synth.decomposition.signatures import MAX_BANDS, MAX_PATTERN_CHANNELS

MAX_PATTERN_MAGNITUDE = 4  # shrinkage keeps computed patterns under 2.5

# zarr's strings have the dtype object, which pandera's `dtype=str` rejects.
_STRINGS = Check(lambda array: all(isinstance(value, str) for value in array.values.flat), name="strings")
_UNIQUE = Check(lambda array: len(set(array.values)) == array.size, name="unique")
_FINITE = Check(lambda array: bool(np.isfinite(array).all()), name="finite")
_LENGTH_FITS = Check(lambda data: bool(np.all(data.length <= data.sizes.get("time", 1))), name="length<=time")
_MODES_FIT = Check(lambda data: bool((data["n_modes"] <= data.sizes["mode"]).all()), name="n_modes<=mode")


def _make_string_coordinates(dimension: str, *names: str, required: bool = True) -> dict[str, Coordinate]:
    return {name: Coordinate(object, (dimension,), checks=_STRINGS, required=required) for name in names}


_CHANNEL_COORDINATES = _make_string_coordinates("channel", "channel", "unit")


def _make_row_coordinates(dimension: str) -> dict[str, Coordinate]:
    return {
        **_CHANNEL_COORDINATES,
        **_make_string_coordinates(dimension, "label"),
        "length": Coordinate(np.int64, (dimension,), checks=Check.ge(1)),
        "rate": Coordinate(np.float64, (dimension,), checks=Check.ge(0)),
        "target": Coordinate(np.float64, (dimension,), checks=_FINITE, required=False),
    }


STORE_SCHEMA = DatasetSchema(
    data_vars={
        "imf": DataVar(dtype=np.float32, dims=("recording", "mode", "channel", "time"), nullable=True),
        "residue": DataVar(dtype=np.float32, dims=("recording", "channel", "time"), nullable=True),
        "centre_frequency": DataVar(dtype=np.float64, dims=("recording", "mode"), nullable=True),
        "energy": DataVar(dtype=np.float64, dims=("recording", "mode")),
        "capped": DataVar(dtype=bool, dims=("recording", "mode")),
        "acquisition": DataVar(dtype=object, dims=("recording",), checks=_STRINGS),
    },
    coords={
        **_make_row_coordinates("recording"),
        **_make_string_coordinates("recording", "subject", "fingerprint", "origin"),
        "recording": Coordinate(object, ("recording",), checks=[_STRINGS, _UNIQUE]),
        "start": Coordinate(np.float64, ("recording",), checks=_FINITE, required=False),
        "n_modes": Coordinate(np.int64, ("recording",), checks=Check.ge(0)),
    },
    checks=[_LENGTH_FITS, _MODES_FIT],
)


def _make_dataset_schema(name: str, dimensions: tuple[str, ...], **coordinates: Coordinate) -> DatasetSchema:
    donors = DataVar(dtype=object, dims=("sample", "slot"), checks=_STRINGS)
    values = DataVar(dtype=np.float32, dims=dimensions, nullable=True)
    coordinates |= _make_string_coordinates("sample", "task", "subject", required=False)
    coordinates[COPY_COORDINATE] = Coordinate(bool, ("sample",), required=False)
    return DatasetSchema(
        data_vars={name: values, "donor": donors, "donor_subject": donors},
        coords=_make_row_coordinates("sample") | coordinates,
        checks=_LENGTH_FITS,
    )


def _has_valid_bands(data: xr.Dataset) -> bool:
    centres = data["band"].values
    return 2 <= len(centres) <= MAX_BANDS and bool((np.diff(centres) < 0).all())


def _has_valid_pattern_shape(data: xr.Dataset) -> bool:
    expected_size = data.sizes["channel"] if data.sizes["channel"] <= MAX_PATTERN_CHANNELS else 0
    return data.sizes["first"] == data.sizes["second"] == expected_size


def _make_signature_schema(row: str, suffixes: list[str], **coordinates: Coordinate) -> DatasetSchema:
    not_infinite = Check(lambda array: not np.isinf(array).any(), name="not infinite")
    bounded = Check.in_range(-MAX_PATTERN_MAGNITUDE, MAX_PATTERN_MAGNITUDE)
    statistics = {
        "level": DataVar(dtype=np.float64, dims=(row, "channel"), checks=_FINITE),
        "size": DataVar(dtype=np.float32, dims=(row, "band", "channel"), nullable=True, checks=not_infinite),
        "pattern": DataVar(dtype=np.float32, dims=(row, "band", "first", "second"), checks=bounded),
    }
    coordinates |= _CHANNEL_COORDINATES | _make_string_coordinates(row, row, "label", "task")
    return DatasetSchema(
        data_vars={name + suffix: variable for name, variable in statistics.items() for suffix in suffixes},
        coords=coordinates | {"band": Coordinate(np.float64, ("band",), checks=[Check.gt(0), _FINITE])},
        checks=[Check(_has_valid_bands), Check(_has_valid_pattern_shape)],
    )


SCHEMAS = {  # by main variable
    "imf": STORE_SCHEMA,
    "signal": _make_dataset_schema("signal", ("sample", "channel", "time")),
    "features": _make_dataset_schema(
        "features", ("sample", "feature"), **_make_string_coordinates("feature", "feature")
    ),
    "size": _make_signature_schema(
        "recording", [""], **_make_string_coordinates("recording", "subject", "fingerprint")
    ),
    "size_mean": _make_signature_schema(
        "group", ["_mean", "_sd"], subjects=Coordinate(np.int64, ("group",), checks=Check.gt(0))
    ),
}


def validate_arrays(artifact: Artifact, arrays: Mapping[str, Any]) -> None:
    """Raise ValueError if `arrays` violate the schema of `artifact`. No streamed value is read."""
    variables = {name: (artifact.dimensions[name], array) for name, array in arrays.items()}
    for name in artifact.streamed_names:
        placeholder = np.broadcast_to(np.zeros((), arrays[name].dtype), arrays[name].shape)
        variables[name] = (artifact.dimensions[name], placeholder)
    covariate_names = artifact.attributes.get("covariates", {}).values()
    data = xr.Dataset(variables).set_coords(artifact.coordinate_names).drop_vars(covariate_names)
    try:
        SCHEMAS[artifact.main_variable].validate(data)
    except SchemaError as error:
        raise ValueError(f"{error.schema.name or 'dataset'}: {' '.join(str(error).split())}") from None
