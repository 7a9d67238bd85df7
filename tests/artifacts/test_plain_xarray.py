"""Stores and datasets in xarray: coordinates, netCDF and zip files."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import synth
from synth.artifacts.format.opening import open_artifact
from tests.artifacts import samples

FIXTURES = Path(__file__).parent / "fixtures"


def test_time_is_in_seconds_and_modes_are_numbered(tmp_path):
    directory = samples.make_store(tmp_path)
    for store in (xr.open_zarr(directory), synth.open(directory)):
        selected = store["imf"].sel(time=slice(0.1, 0.2), mode=2)
        np.testing.assert_array_equal(selected, store["imf"].values[:, 2, :, 5:11])  # at 50 Hz
        assert store["time"].attrs == {"units": "s"} and store["mode"].values.tolist() == [0, 1, 2]
    assert open_artifact(synth.open(directory)).id == open_artifact(directory).id


def test_time_has_no_coordinate_without_a_common_rate(tmp_path):
    cohort = samples.make_cohort()
    cohort = replace(cohort, recordings=(replace(cohort.recordings[0], rate=25.0), *cohort.recordings[1:]))
    directory = samples.make_dataset(tmp_path, cohort)
    assert "time" not in {*xr.open_zarr(directory).coords, *synth.open(directory).coords}


@pytest.mark.parametrize("open_result", [xr.open_zarr, synth.open])
@pytest.mark.parametrize("write_result", [samples.make_store, samples.make_dataset])
def test_netcdf_round_trips(tmp_path, write_result, open_result):
    data = open_result(write_result(tmp_path / "result")).isel(channel=[1])
    data.to_netcdf(tmp_path / "result.nc")
    restored = xr.load_dataset(tmp_path / "result.nc")
    assert set(restored.coords) == set(data.coords)
    assert all(restored.variables[name].equals(data.variables[name]) for name in data.variables)
    assert json.loads(restored.attrs["settings"]) == open_artifact(tmp_path / "result").provenance.settings


def test_zip_opens_as_documented(tmp_path):
    directory = samples.make_dataset(tmp_path / "dataset")
    packed = synth.pack(directory, tmp_path / "shared.zip", keep_ids=True)
    xr.testing.assert_identical(xr.open_zarr(f"zip::{packed}").load(), xr.open_zarr(directory).load())


def test_format_1_store_gets_coordinates_and_still_verifies(tmp_path):
    store = synth.open(FIXTURES / "store-v1.zip")
    assert store.attrs["format_version"] == 1 and synth.verify(store) == f"store {store.attrs['id']}"
    assert float(store["time"][1]) == 1 / float(store["rate"][0])
    store.to_netcdf(tmp_path / "store.nc")
