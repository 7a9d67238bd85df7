"""`borrow=` with external stores and signature packs."""

import zipfile
from functools import cache

import numpy as np
import pytest
import xarray as xr

import synth
import train
from synth.artifacts.format.opening import open_artifact
from synth.artifacts.inspect.show import format_result
from synth.cli.main import main
from synth.decomposition.signatures import compute_band_centres, compute_signature
from synth.errors import InputError

FORMS = {"store": {}, "signatures": {"signatures": True}, "coarse": {"coarse": True, "epsilon": 1e5}}
LABELS = ["control", "tremor"]


def make_arrays(seed, count=12, rate=50, tremor=1.0):
    """Return noise with a random gain per subject, plus 6 Hz in channel 0 of the tremor class."""
    rng, time, labels = np.random.default_rng(seed), np.arange(4 * rate) / rate, np.resize(LABELS, count)
    X = np.exp(0.2 * rng.standard_normal((count, 2, 1))) * rng.standard_normal((count, 2, len(time)))
    X[:, 0] += tremor * (labels == "tremor")[:, None] * np.sin(12 * np.pi * time + 7 * rng.random((count, 1)))
    return X, labels


def make_cohort(X, y, prefix="lab", **options):
    options = {"rate": 50, "channels": ["x", "y"], "units": "g", **options}
    return synth.Cohort.from_arrays(X, y, subjects=[f"{prefix}{n:02}" for n in range(len(X))], **options)


@cache
def make_local_split():
    return synth.split(make_cohort(*make_arrays(0), "own"))


@pytest.fixture
def pack_cohort(tmp_path):
    def pack_store(external, form="signatures", name="pack", **options):
        out, key = tmp_path / f"{name}.zip", tmp_path / "key"
        return synth.pack(synth.decompose_cohort(external), out, key=key, **FORMS[form], **options)

    return pack_store


def make_dataset(borrow, split=None, **options):
    return synth.make(split or make_local_split(), borrow=borrow, per_class=40, **options)


def compute_log_stds(data, label):
    return np.log(data["signal"].values[data["label"].values == label].std(2)).mean(0)


@pytest.mark.parametrize("form", ["signatures", "coarse"])
def test_signature_pack_opens_in_xarray_without_time_or_ids(pack_cohort, tmp_path, form):
    pack = pack_cohort(make_cohort(*make_arrays(1)), form)
    zipfile.ZipFile(pack).extractall(tmp_path / "plain")
    plain = xr.open_zarr(tmp_path / "plain", chunks=None).load()
    assert "time" not in plain.dims and plain.attrs["format_version"] == 2
    assert "lab0" not in repr([plain.attrs, *(item.values.tolist() for item in plain.variables.values())])
    assert synth.verify(pack).startswith("signature pack") and "Signature pack" in format_result(pack)
    if form == "coarse":
        fine = synth.open(pack_cohort(make_cohort(*make_arrays(1)), name="fine"))
        # The pack describes samples of a smoothed private model, and not the recordings themselves.
        assert np.abs(plain["size_mean"].values - fine["size"].groupby("label").mean().values).mean() < 0.15
        assert plain["subjects"].values.tolist() == [6, 6]


def test_signature_is_invariant_to_reversal_and_negation():
    x = make_arrays(1)[0][1]
    x, centres = x - x.mean(1, keepdims=True), compute_band_centres(np.array([50.0]), np.array([200]))
    for other in (x[:, ::-1], -x):
        for expected, actual in zip(
            compute_signature(x, 50, centres), compute_signature(other, 50, centres), strict=True
        ):
            np.testing.assert_allclose(expected, actual, atol=1e-5)


def test_coarse_pack_omits_small_classes(pack_cohort):
    X, y = make_arrays(1, 9)
    pack = open_artifact(pack_cohort(make_cohort(X, y), "coarse"))
    assert (
        list(pack["label"]) == ["control"]
        and pack["subjects"].tolist() == [5]
        and not pack.provenance.source_subjects
    )
    with pytest.raises(InputError, match="No class has 6 subjects"):
        pack_cohort(make_cohort(X, y), "coarse", least=6)


@pytest.mark.parametrize("form", FORMS)
def test_borrowing_transfers_class_contrast_and_credit(pack_cohort, form):
    """Most of a systematic difference in contrast is removed, so the lender's tremor is very strong."""
    external = make_cohort(*make_arrays(1, tremor=16))
    pack = pack_cohort(external, form)
    baseline, data = make_dataset(None), make_dataset({"pack": pack, "weight": 3})

    def compute_contrast(item):
        log_amplitudes = np.log(
            np.linalg.norm(np.fft.rfft(item["signal"].values)[..., 20:29], axis=2)
        )  # 5 to 7 Hz
        return np.subtract(*(log_amplitudes[item["label"].values == label].mean(0) for label in LABELS[::-1]))

    contrasts = list(map(compute_contrast, (baseline, data)))
    assert contrasts[1][0] > contrasts[0][0] + 0.12 and abs(contrasts[1][1] - contrasts[0][1]) < 0.2
    artifact = open_artifact(pack)
    assert artifact.id in data.attrs["parents"] and set(artifact.provenance.source_subjects) < set(
        data.attrs["source_subjects"]
    )
    assert np.isin(data["donor"], artifact["group" if form == "coarse" else "recording"]).any(1).mean() > 0.6
    assert artifact.id in data.attrs["marks"]["borrowed_1"]


@pytest.mark.parametrize("form", FORMS)
def test_borrowing_is_invariant_to_order_names_units_and_gain(pack_cohort, form):
    X, y = make_arrays(1)
    plain = make_dataset(pack_cohort(make_cohort(X, y), form))
    other = make_cohort(
        2 * 9.80665 * X[:, ::-1], np.where(y == "tremor", "ET", "Control"), channels=["Y", "ax"], units="m/s2"
    )
    borrow = {"pack": pack_cohort(other, form, "other"), "rename": {"ET": "tremor", "ax": "x"}}
    for label in LABELS:
        np.testing.assert_allclose(
            compute_log_stds(make_dataset(borrow), label), compute_log_stds(plain, label), atol=0.06
        )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rate", [25, 50, 128])
def test_site_gain_is_not_attributed_to_class(pack_cohort, form, rate):
    X, y = make_arrays(1, rate=rate)
    data = make_dataset(pack_cohort(make_cohort(2 * X[1::2], y[1::2], rate=rate), form))
    assert (data["rate"] == 50).all() and np.isfinite(data["signal"]).all()
    for label in LABELS:
        np.testing.assert_allclose(
            compute_log_stds(data, label), compute_log_stds(make_dataset(None), label), atol=0.12
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"channels": ["x", "z"]}, "channels x, z, but this cohort has x, y"),
        ({"units": "mV"}, "x in mV, but this cohort in g"),
        ({"rate": 5000}, "5000 Hz and this cohort at 50"),
        ({"covariates": {"task": ["rest"] * 6 + ["walk"] * 6}}, "tasks rest, walk"),
    ],
)
def test_incompatible_source_is_rejected(pack_cohort, changes, message):
    with pytest.raises(InputError, match=message):
        make_dataset(pack_cohort(make_cohort(*make_arrays(1), **changes)))


def test_ineffective_borrow_is_rejected(pack_cohort):
    X, y = make_arrays(1)
    pack = pack_cohort(make_cohort(X, np.char.add(y, "s")))
    for options, message in [
        ({"borrow": pack}, "labels controls, tremors, but"),
        ({"borrow": {"pack": pack, "rename": {"typo": "tremor"}}}, "typo to rename"),
        ({"borrow": pack, "recipe": "jitter"}, "cannot use borrow="),
        ({"borrow": {"path": pack}}, "is not allowed"),
    ]:
        with pytest.raises(InputError, match=message):
            make_dataset(**options)


@pytest.mark.parametrize(
    ("form", "factor"), [*((form, 1) for form in FORMS), ("signatures", 1000), ("store", 1000)]
)
def test_source_with_held_out_subject_is_rejected(pack_cohort, form, factor):
    (X, y), held_out = (
        make_arrays(1),
        next(item for item in make_local_split().held_out.recordings if item.label == "control"),
    )
    X[0] = make_arrays(0)[0][int(held_out.subject[3:])] * factor
    pack = pack_cohort(make_cohort(X, y), form)
    for call in (
        lambda: make_dataset(pack),
        lambda: train.fit(make_local_split(), borrow=pack, model="spectrum"),
    ):
        with pytest.raises(InputError, match=f"held-out subjects .{held_out.subject}"):
            call()


def test_samples_ignore_held_out_values_and_source_order(pack_cohort):
    packs = [
        pack_cohort(make_cohort(*make_arrays(1))),
        pack_cohort(make_cohort(*make_arrays(2), "far"), "coarse", "second"),
    ]
    X, y = make_arrays(0)
    X[int(make_local_split().held_out.subjects[0][3:])] *= np.linspace(0, 9, 200)
    changed = synth.split(
        make_cohort(X, y, "own"), "listed", train=list(make_local_split().training.subjects)
    )
    np.testing.assert_array_equal(make_dataset(packs)["signal"], make_dataset(packs[::-1], changed)["signal"])


def test_borrowing_is_separate_per_task(pack_cohort):
    def make_task_cohort(seed, prefix, rest_gain):
        X, y = make_arrays(seed, 16)
        tasks = np.repeat(["rest", "walk"], 8)
        return make_cohort(
            X * np.where(tasks == "rest", rest_gain, 1)[:, None, None], y, prefix, covariates={"task": tasks}
        )

    data = make_dataset(pack_cohort(make_task_cohort(1, "lab", 1)), make_task_cohort(0, "own", 0.01))
    assert data["signal"][data["task"] == "rest"].std() < 0.03 * data["signal"][data["task"] == "walk"].std()


@pytest.mark.parametrize("form", ["store", "signatures"])
def test_withdraw_removes_subject_from_pack(pack_cohort, tmp_path, capsys, form):
    pack = pack_cohort(make_cohort(*make_arrays(1)), form)
    (name,) = synth.pseudonyms(["lab03"], key=tmp_path / "key")
    fingerprint = open_artifact(pack)["fingerprint"][open_artifact(pack)["subject"] == name][0]
    withdrawn = synth.withdraw(pack, [name], tmp_path / "left.zip")
    text = repr(
        [
            open_artifact(withdrawn).attributes,
            {k: v.tolist() for k, v in open_artifact(withdrawn).variables.items()},
        ]
    )
    assert len(open_artifact(withdrawn)) == 11 and name not in text and fingerprint not in text
    assert main(["diff", str(pack), str(withdrawn)]) == 0 and "11 unchanged" in capsys.readouterr().out
    assert (
        name in make_dataset(pack)["donor_subject"]
        and name not in make_dataset(withdrawn).attrs["source_subjects"]
    )
    with pytest.raises(InputError, match="has none of lab03"):
        synth.withdraw(pack, ["lab03"], tmp_path / "same.zip")
    with pytest.raises(InputError, match="cannot be removed"):
        synth.withdraw(
            pack_cohort(make_cohort(*make_arrays(1)), "coarse", "coarse"), [name], tmp_path / "same.zip"
        )


def test_study_compares_with_and_without_borrowing(pack_cohort):
    pack = pack_cohort(make_cohort(*make_arrays(1, 24, tremor=0.5)))
    result = train.study(
        make_cohort(*make_arrays(0, 16, tremor=0.5), "own"),
        borrow=pack,
        model="spectrum",
        repeats=3,
        per_class=20,
        curve=False,
    )
    assert list(result.differences["against"]).count("not borrowing") == 1 and len(result.summary) == 4
    assert any(line.startswith("Borrowing ") for line in result.describe_findings())
