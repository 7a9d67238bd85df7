"""Each export format is read back by a third-party reader."""

from dataclasses import replace
from pathlib import Path
from warnings import catch_warnings

import numpy as np
import pandas as pd
import pytest
import wfdb

import synth
from synth.artifacts.share.pseudonyms import rename_ids
from tests.artifacts import samples

LABELS = {"fast": "../Fast: 1", "slow": "=slow()"}


def make_special_character_cohort():
    cohort = rename_ids(samples.make_cohort(), subject="@{}".format, recording="+{}".format)
    recordings = tuple(
        replace(recording, label=LABELS[recording.label], rate=62.5) for recording in cohort.recordings
    )
    traits = replace(cohort.traits, channels=("=a b", "time"), units=("µV", ""), drawing=True)
    return replace(cohort, recordings=recordings, traits=traits)


def export_samples(run_cli, format_name, cohort=None, scale=1.0):
    """Export to out/, and return the expected samples."""
    cohort = cohort or make_special_character_cohort()
    batches = [
        replace(batch, values=batch.values * np.float32(scale))
        for batch in samples.make_noisy_batches(cohort, 4)
    ]
    samples.make_dataset(Path("dataset"), cohort, batches=batches)
    run_cli("export", "dataset", "out=out", "--format", format_name, "--keep-ids")
    return [signal for batch in batches for signal in batch.to_signals()]


def list_exported_files():
    return [Path("out", name) for name in pd.read_csv("out/manifest.csv")["file"]]


def test_npz_export_compresses_padding(run_cli):
    rng = np.random.default_rng(0)
    signals = [rng.normal(size=(2, 20_000 if index == 0 else 100)) for index in range(100)]
    cohort = synth.Cohort.from_arrays(signals, np.arange(100) % 2, rate=50)
    synth.make(cohort, recipe="duplicate", per_class=50, out="dataset")
    run_cli("export", "dataset", "out=out")
    values = np.load("out/dataset.npz")["X"]
    assert values.shape == (100, 2, 20_000)
    assert Path("out/dataset.npz").stat().st_size < 1.5 * values[~np.isnan(values)].nbytes


def test_npz_export_writes_samples_and_data_card(run_cli):
    signals = export_samples(run_cli, "npz")
    with np.load("out/dataset.npz", allow_pickle=False) as arrays:
        for padded, length, signal in zip(arrays["X"], arrays["length"], signals, strict=True):
            np.testing.assert_array_equal(padded[:, :length], signal)
        assert arrays["y"].tolist() == np.repeat(list(LABELS.values()), 4).tolist()
        assert "Simulated data." in arrays["about"]
    card = Path("out/README.md").read_text()
    assert all(text in card for text in ("Simulated", "Invented tones", "CC0", "recipe.name=jitter"))
    first = samples.read_files(Path("out"))
    run_cli("export", "dataset", "out", "--keep-ids")
    run_cli("verify", "out")
    assert samples.read_files(Path("out")) == first


@pytest.mark.parametrize("rows", [False, True])
def test_ts_export_round_trips(run_cli, rows):
    from sktime.datasets import load_from_tsfile_to_dataframe

    signals = export_samples(run_cli, "ts", samples.make_row_cohort() if rows else None)
    table, labels = load_from_tsfile_to_dataframe("out/dataset.ts")
    for (_, case), signal in zip(table.iterrows(), signals, strict=True):
        np.testing.assert_array_equal(np.array(case.tolist(), np.float32), signal.T if rows else signal)
    assert len(set(labels[:4])) == len(set(labels[4:])) == 1 < len(set(labels))


def test_csv_export_escapes_formulas_and_file_names(run_cli):
    signals = export_samples(run_cli, "csv")
    for file, signal in zip(list_exported_files(), signals, strict=True):
        table = pd.read_csv(file)
        assert file.parent == Path("out")
        assert list(table) == ["time_", "'=a b", "time"]
        np.testing.assert_array_equal(table.to_numpy(np.float32).T[1:], signal)
        np.testing.assert_allclose(np.diff(table["time_"]), 1 / 62.5)
    last = pd.read_csv("out/manifest.csv").iloc[-1]
    assert last[["label", "donor_0", "donor_subject_0", "simulated"]].tolist() == [
        "'=slow()",
        "'+slow1",
        "'@slow1",
        True,
    ]


def test_feature_rows_export_to_csv_but_not_to_signal_formats(run_cli):
    rows = export_samples(run_cli, "csv", samples.make_row_cohort())
    table = pd.read_csv("out/dataset.csv")
    np.testing.assert_array_equal(table[["c0", "c1"]].to_numpy(np.float32), np.hstack(rows).T)
    assert "has rows" in run_cli("export", "dataset", "refused", "--format", "wfdb", fails=True)
    assert "a pen's x and y" in run_cli("export", "dataset", "refused", "--format", "svc", fails=True)
    assert sorted(path.name for path in Path().iterdir()) == ["dataset", "out"]


def test_svc_export_round_trips(run_cli):
    signals = export_samples(run_cli, "svc")
    for file, signal in zip(list_exported_files(), signals, strict=True):
        table = np.loadtxt(file, np.float32, skiprows=1)
        assert table.shape == (int(file.read_text().split()[0]), 7)
        np.testing.assert_array_equal(table.T[:2], signal)
        assert table[1, 2:].tolist() == [16, 1, 0, 0, 0]


@pytest.mark.parametrize("scale", [1.0, 1e-13, 1e15, 0.0])
def test_wfdb_export_round_trips(run_cli, scale):
    signals = export_samples(run_cli, "wfdb", scale=scale)
    for file, signal in zip(list_exported_files(), signals, strict=True):
        with catch_warnings(action="ignore", category=DeprecationWarning):  # the name that all versions have
            values, header = wfdb.rdsamp(str(file.with_suffix("")))
        np.testing.assert_allclose(values.T, signal, atol=1e-8 * scale)
    assert (header["fs"], header["units"]) == (62.5, ["uV", "NU"])
    assert {"Label: =slow()", "Licence: CC0", "Simulated data."} <= set(header["comments"])
