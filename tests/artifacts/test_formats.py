import json
import pickle
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import synth
from synth.artifacts.format.dataset import iter_batches
from synth.artifacts.format.opening import open_artifact
from synth.artifacts.format.store import write_store
from synth.artifacts.share.merge import read_stores
from synth.core.arrays import Batch, Modes
from synth.core.threads import use_workers
from synth.errors import InputError
from tests.artifacts import samples

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning", "error::FutureWarning")


def load_with_xarray(directory):
    return xr.open_zarr(directory, chunks=None).load()


def split_batches(batches):
    return [
        (batch.label, *sample)
        for batch in batches
        for sample in zip(batch.to_signals(), batch.donors, strict=True)
    ]


def test_plain_xarray_reads_a_store(tmp_path):
    cohort = samples.make_cohort()
    store = load_with_xarray(samples.make_store(tmp_path, cohort))
    assert store["imf"].dims == ("recording", "mode", "channel", "time")
    assert {"subject", "label", "length", "rate", "n_modes", "fingerprint", "age", "unit"} <= set(
        store.coords
    )
    assert store.attrs["licence"] == "CC0"
    assert json.loads(store.attrs["notes"])[0]["detail"] == "filled a gap"
    for recording, modes in zip(cohort.recordings, samples.make_random_modes(cohort), strict=True):
        row, count = store.sel(recording=recording.id), len(modes.imf)
        imf = row["imf"].values
        np.testing.assert_array_equal(imf[:count, :, : recording.length], modes.imf)
        assert not imf[count:, :, : recording.length].any()
        assert np.isnan(imf[..., recording.length :]).all()
        np.testing.assert_array_equal(row["residue"][:, : recording.length], modes.residue)
        np.testing.assert_array_equal(row["capped"][:count], modes.capped)
        np.testing.assert_allclose(row["energy"][:count], (modes.imf**2).sum((1, 2)), rtol=1e-5)
    samples.assert_same_as_plain(pickle.loads(pickle.dumps(synth.open(tmp_path))).load(), store)


def test_centre_frequency_is_in_hertz(tmp_path):
    cohort = samples.make_cohort(per_class=1, lengths=(500, 500))
    tone = np.tile(np.sin(2 * np.pi * 7 * np.arange(500) / 50), (1, 2, 1))
    modes = [Modes(tone, recording.values - tone[0], np.array([False])) for recording in cohort.recordings]
    write_store(tmp_path, cohort, modes, samples.make_provenance("imf", cohort))
    np.testing.assert_allclose(load_with_xarray(tmp_path)["centre_frequency"], 7, atol=0.05)


@pytest.mark.parametrize("counts", [(2, 0, 3), (0,)])
def test_store_round_trips_cohort(tmp_path, counts):
    cohort = samples.make_cohort()
    unsafe_covariates = {"length": 1.0, "a b/c": "x", "Age": 2.0, "..": "y"}
    first = replace(cohort.recordings[0], covariates=unsafe_covariates)
    cohort = replace(cohort, recordings=(first, *cohort.recordings[1:]))
    stored = read_stores([samples.make_store(tmp_path, cohort, counts=counts)])
    assert replace(stored.cohort, recordings=()) == replace(cohort, recordings=())
    assert stored.provenance == samples.make_provenance("imf", cohort) == open_artifact(tmp_path).provenance
    for read, written in zip(stored.cohort.recordings, cohort.recordings, strict=True):
        assert replace(read, values=None) == replace(written, values=None)
        np.testing.assert_allclose(read.values, written.values, atol=1e-5)
    for read, written in zip(stored.modes, samples.make_random_modes(cohort, counts), strict=True):
        np.testing.assert_array_equal(read.imf, written.imf)
    assert load_with_xarray(tmp_path).sizes["mode"] == max(counts)


@settings(max_examples=8)
@given(per_class=st.integers(0, 70), length=st.sampled_from([1, 900, 5000]))
def test_datasets_round_trip_across_chunks_and_shards(tmp_path_factory, per_class, length):
    cohort = samples.make_cohort(lengths=(length, length + 9))
    directory = samples.make_dataset(tmp_path_factory.mktemp("dataset"), cohort, per_class=per_class)
    written = split_batches(samples.make_noisy_batches(cohort, per_class))
    read = split_batches(iter_batches(open_artifact(directory), cohort))
    np.testing.assert_equal(read, written)
    dataset = load_with_xarray(directory)
    for index, (label, signal, donors) in enumerate(written):
        np.testing.assert_array_equal(dataset["signal"].values[index, :, : signal.shape[1]], signal)
        assert np.isnan(dataset["signal"].values[index, :, signal.shape[1] :]).all()
        assert dataset["label"].values[index] == label
        assert dataset["donor"].values[index].tolist() == [cohort.recordings[donors[0]].id, ""]


def test_rows_are_stored_as_features(tmp_path):
    cohort = samples.make_row_cohort()
    dataset = load_with_xarray(samples.make_dataset(tmp_path, cohort))
    assert dataset["features"].dims == ("sample", "feature")
    assert "signal" not in dataset
    read = np.concatenate([batch.values for batch in iter_batches(open_artifact(tmp_path), cohort)])
    np.testing.assert_array_equal(read, dataset["features"].values[..., None])


def test_dataset_lists_used_donors_and_masks_unknown_donors(tmp_path):
    cohort = samples.make_cohort()
    dataset = open_artifact(samples.make_dataset(tmp_path, cohort))
    assert dataset.provenance.source_subjects == ("fast0", "fast1", "slow0", "slow1")
    assert next(iter_batches(dataset, cohort.select_recordings([1]))).donors[:, 0].tolist() == [-1, 0, -1, 0]


def test_bytes_are_independent_of_worker_count_and_path(tmp_path):
    cohort = samples.make_cohort(lengths=(9000, 9100))
    for count in (1, 3):
        with use_workers(count):
            samples.make_store(tmp_path / str(count) / "store", cohort)
            samples.make_dataset(tmp_path / str(count) / "dataset", cohort)
    assert samples.read_files(tmp_path / "1") == samples.read_files(tmp_path / "3")


def test_sharding_limits_file_count(tmp_path):
    cohort = samples.make_cohort(per_class=500, lengths=(1600, 1600))
    assert len(samples.read_files(samples.make_store(tmp_path, cohort, counts=(1,)))) < 100


def test_write_dataset_uses_bounded_memory(tmp_path):
    cohort = samples.make_cohort(lengths=(5000, 5000))
    samples.make_dataset(tmp_path / "imports", cohort)
    batch = Batch(
        "fast", np.ones((50, 2, 5000), "f4"), np.full(50, 5000), np.full(50, 50.0), np.zeros((50, 2), int)
    )
    tracemalloc.start()
    samples.make_dataset(tmp_path / "big", cohort, per_class=2500, batches=[batch] * 100)  # 200 MB
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_invalid_values_are_not_committed(tmp_path):
    cohort = samples.make_cohort()
    batches = list(samples.make_noisy_batches(cohort, 4))
    batches[1].values[2, 0, 3] = np.inf
    with pytest.raises(InputError, match="infinity in a sample of class slow"):
        samples.make_dataset(tmp_path / "dataset", cohort, batches=batches)
    with pytest.raises(InputError, match=r"violates its schema.*recording.*unique"):
        samples.make_store(tmp_path / "store", cohort.select_recordings([0, 0]))
    assert not [*tmp_path.glob("*/zarr.json"), *tmp_path.rglob("checksums.json")]


def test_read_stores_rejects_dataset(tmp_path):
    with pytest.raises(InputError, match="is a dataset, not a store"):
        read_stores([samples.make_dataset(tmp_path)])


def test_cache_and_dataset_modules_import_no_heavy_library():
    code = (
        "import sys, synth.artifacts.storage.cache, synth.artifacts.format.dataset;"
        "print(sorted({'xarray', 'zarr', 'pandera', 'pandas', 'numba', 'fsspec'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_rows_of_a_store_larger_than_the_block_cache_are_decoded_about_once(
    tmp_path, monkeypatch, is_shuffled
):
    rng, rows_read = np.random.default_rng(0), []
    cohort = synth.Cohort.from_arrays(rng.normal(size=(96, 1, 64)), np.arange(96) % 2)
    store = open_artifact(synth.decompose_cohort(cohort, method="dct", out=tmp_path / "store"))
    expected, read_array = store.read_rows("residue", 0, 96), store._read_array
    monkeypatch.setattr("synth.artifacts.format.stored.BLOCK_BYTES", 8 * 64 * 4)
    monkeypatch.setattr("synth.artifacts.format.stored._MAX_CACHED_BLOCKS", 2)
    monkeypatch.setattr(
        store,
        "_read_array",
        lambda name, rows: rows_read.append(rows.stop - rows.start) or read_array(name, rows),
    )
    for index in map(int, rng.permutation(96) if is_shuffled else range(96)):
        np.testing.assert_array_equal(store.read_rows("residue", index, index + 1)[0], expected[index])
    assert sum(rows_read) < 2 * 96 if is_shuffled else rows_read == [8] * 12
