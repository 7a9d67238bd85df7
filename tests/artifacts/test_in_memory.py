"""Artifacts in memory, and their conversion to and from xarray."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from synth.artifacts.format.opening import open_artifact, verify_artifact
from synth.artifacts.format.store import read_store, write_store
from synth.artifacts.format.writer import save_artifact
from synth.errors import InputError
from tests.artifacts import samples

COHORT = samples.make_cohort()


def build_store(destination):
    return write_store(
        destination, COHORT, samples.make_random_modes(COHORT), samples.make_provenance("imf", COHORT)
    )


@pytest.mark.parametrize("build_artifact", [build_store, samples.build_dataset])
def test_memory_artifact_equals_stored_artifact(build_artifact, tmp_path):
    in_memory, stored = build_artifact(None), build_artifact(tmp_path / "streamed")
    samples.assert_same_as_plain(
        in_memory.to_xarray(), xr.open_zarr(tmp_path / "streamed", chunks=None).load()
    )
    assert verify_artifact(in_memory.to_xarray()) == verify_artifact(stored)
    save_artifact(in_memory, tmp_path / "saved")
    assert samples.read_files(tmp_path / "saved") == samples.read_files(tmp_path / "streamed")


def test_memory_round_trip_imports_neither_zarr_nor_pandera():
    code = (
        "import sys; from tests.artifacts import samples;"
        "from synth.artifacts.format.opening import open_artifact;"
        "open_artifact(samples.build_dataset(None).to_xarray());"
        "print(sorted({'zarr', 'pandera'} & set(sys.modules)))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True, cwd=Path(__file__).parents[2])
        == "[]\n"
    )


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_edit_changes_id_and_leaves_copy_unchanged(is_on_disk, tmp_path):
    original = samples.build_dataset(tmp_path if is_on_disk else None)
    data = original.to_xarray().load()
    copy, expected = data.copy(deep=True), data["signal"].values.copy()
    data["signal"].values[0, 0, 0] += 1
    edited, subset, unchanged = map(open_artifact, (data, copy.isel(sample=[0, 5]), copy))
    assert len({original.id, edited.id, subset.id}) == 3
    assert edited.provenance.parents == (original.id,)
    assert unchanged.id == original.id
    np.testing.assert_array_equal(unchanged.read_rows("signal", 0, 8), expected)
    np.testing.assert_array_equal(subset.read_rows("signal", 0, 2), expected[[0, 5]])


def test_store_modes_are_isolated_from_later_edits():
    data = build_store(None).to_xarray()
    modes = read_store(data).modes
    data["imf"].values[:] = 0
    np.testing.assert_array_equal(modes[0].imf, samples.make_random_modes(COHORT)[0].imf)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda data: data.isel(time=slice(5)), "length<=time"),
        (lambda data: data.assign_coords(rate=-data["rate"]), "rate"),
        (lambda data: data.assign_coords(label=("sample", np.arange(8))), "label"),
        (lambda data: data.drop_vars("donor"), "must keep the variable donor"),
    ],
)
def test_invalid_edit_is_rejected(edit, message):
    with pytest.raises(InputError, match=message):
        open_artifact(edit(samples.build_dataset(None).to_xarray()))
