import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from synth.cohort.types import Cohort, Traits
from synth.core.arrays import NO_DONOR, Batch
from synth.errors import CorruptArtifactError, InputError
from synth.features.spectral import compute_band_power
from tests.builders import make_recording, make_tone_cohort
from train.models.base import MODELS, FitOptions, TrainingSet
from train.models.classical.linear import compute_mode_powers
from train.models.classical.selection import build_feature_table, stack_rows
from train.models.validation import assign_validation_folds


def make_table_cohort(rows, labels):
    pairs = enumerate(zip(rows, labels, strict=True))
    recordings = (
        make_recording(f"r{index}", str(label), np.reshape(row, (-1, 1)), rate=0.0)
        for index, (row, label) in pairs
    )
    names = tuple(map(str, range(np.shape(rows)[1])))
    return Cohort(tuple(recordings), Traits(names, ("",) * len(names), "rows"))


def make_window_cohort(subjects):
    """Each subject makes each of two gestures three times, and each repetition has four windows."""
    recordings = [
        replace(
            make_recording(f"{subject}{label}{repetition}{window}", label, [[window]], subject=f"s{subject}"),
            fingerprint=f"{subject}{label}{repetition}",
        )
        for subject in range(subjects)
        for label in "ab"
        for repetition in range(3)
        for window in range(4)
    ]
    return Cohort(tuple(recordings), Traits(("x",), ("",), "rows"))


def make_row_batch(label, rows, donors):
    return Batch(label, np.float32(rows)[:, :, None], np.ones(len(rows), int), np.zeros(len(rows)), donors)


@pytest.mark.parametrize(
    ("subjects", "within_subject", "folds_per_subject"), [(6, False, 1), (6, True, 3), (1, False, 3)]
)
def test_validation_folds_group_subjects_or_repetitions(subjects, within_subject, folds_per_subject):
    cohort = make_window_cohort(subjects)
    folds = assign_validation_folds(TrainingSet(cohort, within_subject=within_subject), folds=3, seed=0)
    assignments = [
        (cohort.recordings[index], fold) for fold, indices in enumerate(folds) for index in indices
    ]
    assert sorted(index for indices in folds for index in indices) == list(range(len(cohort)))
    assert len({(recording.fingerprint, fold) for recording, fold in assignments}) == subjects * 6
    assert len({(recording.subject, fold) for recording, fold in assignments}) == subjects * folds_per_subject
    assert len({(recording.label, fold) for recording, fold in assignments}) == 6


def test_folds_exclude_synthetic_rows_of_validation_donors():
    cohort = make_table_cohort(
        [[index, index] for index in range(12)], "ab" * 6
    )  # the values of a row are its donor indices
    donors = np.array([[first, second, NO_DONOR] for first in range(0, 12, 2) for second in range(0, 12, 2)])
    data = TrainingSet(cohort, lambda epoch: [make_row_batch("a", donors[:, :2], donors)])
    table = build_feature_table(data, stack_rows, per_class=100, folds=3, seed=0)
    folds = list(table.iter_folds())
    assert len(folds) == 3
    for training, validation in folds:
        assert table.is_real[validation].all() and len(training) == 8 + 4 * 4
        assert not set(table.rows[training].ravel()) & set(table.rows[validation].ravel())


@pytest.mark.parametrize("name", ["linear", "lda"])
def test_duplicates_do_not_inflate_validation_accuracy(name):
    rows = np.random.default_rng(0).standard_normal((60, 200))
    copies = [
        make_row_batch("ab"[index], rows[index::2], np.arange(index, 60, 2)[:, None]) for index in range(2)
    ]
    model = MODELS.build_plugin({"name": name, "elm_units": 50} if name == "lda" else name)
    fitted = model.fit(TrainingSet(make_table_cohort(rows, "ab" * 30), lambda epoch: copies), FitOptions())
    assert max(value for key, value in fitted.choices.items() if key.endswith(".validation")) < 0.7


def test_feature_table_samples_stream_uniformly():
    def generate_batches(epoch):
        return (
            make_row_batch("a", np.full((100, 1), index), np.zeros((100, 1), int)) for index in range(100)
        )

    table = build_feature_table(
        TrainingSet(make_window_cohort(1), generate_batches), stack_rows, per_class=400, folds=3, seed=0
    )
    assert (~table.is_real).sum() == 400
    assert table.rows[~table.is_real].mean() == pytest.approx(49.5, abs=5)
    np.testing.assert_allclose(table.retained_fraction, [412 / 10_012, 1])


def test_elm_consumes_stream_in_bounded_memory():
    rng, consumed = np.random.default_rng(0), []
    cohort = make_table_cohort(rng.standard_normal((12, 100)), "ab" * 6)

    def generate_batches(epoch):
        for index in range(100):  # 40 MB in all
            consumed.append(index)
            yield make_row_batch(
                "ab"[index % 2], rng.random((1000, 100), np.float32), np.full((1000, 1), index % 12)
            )

    settings = {"hidden": [8, 6], "epochs": 1, "elm_units": 10, "max_per_class": 50, "activation": "sine"}
    model = MODELS.build_plugin({"name": "autoencoder", "head": "elm", **settings})
    model.fit(TrainingSet(cohort), FitOptions())  # imports must precede the measurement
    tracemalloc.start()
    model.fit(TrainingSet(cohort, generate_batches), FitOptions())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8e6 and len(consumed) == 200


def test_fusion_selects_nonlinear_svm_for_concentric_classes():
    rng = np.random.default_rng(0)
    angles, radii = rng.uniform(0, 7, 120), np.tile([1, 3], 60)
    rings = make_table_cohort(np.c_[radii * np.cos(angles), radii * np.sin(angles)], radii)
    model = MODELS.build_plugin({"name": "autoencoder", "hidden": [16, 12], "epochs": 3, "elm_units": 2})
    fitted = model.fit(TrainingSet(rings), FitOptions())
    assert fitted.choices["svm.kernel"] != "linear"
    assert fitted.choices["softmax.validation"] < 0.8 < fitted.choices["svm.validation"]
    assert fitted.choices["head.1"] == fitted.choices["head.3"] == "svm"


def test_autoencoder_reconstructs_rows_with_sparse_codes():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((200, 3)) @ rng.standard_normal((3, 10))
    model = MODELS.build_plugin({"name": "autoencoder", "hidden": [200, 100], "head": "softmax"})
    fitted = model.fit(TrainingSet(make_table_cohort(rows, "ab" * 100)), FitOptions())
    assert [fitted.arrays[f"encoder.{depth}"].shape for depth in (1, 2)] == [(10, 200), (200, 100)]
    # The loss of predicting the mean equals the layer's input size.
    assert fitted.history[9]["loss"] < 0.1 * 10 and fitted.history[19]["loss"] < 0.1 * 200
    codes = (rows - rows.mean(0)) / rows.std(0) @ fitted.arrays["encoder.1"]
    assert np.tanh(np.abs(codes)).mean() == pytest.approx(0.05, abs=0.01)
    # The reduced coordinates preserve the inner products of the full codes.
    codes = codes @ fitted.arrays["encoder.2"]
    assert np.tanh(np.abs(codes)).mean() == pytest.approx(0.05, abs=0.01)
    points = (rows - rows.mean(0)) / rows.std(0) @ fitted.arrays["projection.matrix"]
    np.testing.assert_allclose(points @ points.T, codes @ codes.T / codes.var(0).sum(), atol=1e-3)


@pytest.mark.parametrize("max_per_class", [2000, 30])
def test_class_weights_equalise_minority_prior(max_per_class):
    rng = np.random.default_rng(0)
    labels = np.arange(300) < 30
    data = TrainingSet(make_table_cohort(rng.standard_normal((300, 1)) + labels[:, None], labels))

    def predict_minority_at_midpoint(balance):
        model = MODELS.build_plugin({"name": "linear", "balance": balance, "max_per_class": max_per_class})
        return model.predict(model.fit(data, FitOptions()), [np.full((1, 1), 0.5)], np.zeros(1))[0, 1]

    assert predict_minority_at_midpoint("none") < 0.25
    assert predict_minority_at_midpoint("weights") == pytest.approx(0.5, abs=0.1)


def test_band_and_mode_powers_match_tone_amplitudes():
    time = np.arange(1000) / 100
    stack = (np.sin(2 * np.pi * 17 * time) + 3 * np.sin(2 * np.pi * 2 * time))[None, None]
    np.testing.assert_allclose(
        compute_band_power(stack, 100, np.array([1, 4, 10, 50]))[0, 0], [4.5, 0, 0.5], atol=0.01
    )
    np.testing.assert_allclose(compute_mode_powers(stack, 2)[0, 0], [0.5, 4.5], rtol=0.1)


@pytest.mark.parametrize("settings", [{"name": "linear"}, {"name": "minirocket", "kernels": 84}])
def test_predict_accepts_constant_short_and_long_signals(settings):
    model, rng = MODELS.build_plugin(settings), np.random.default_rng(0)
    fitted = model.fit(TrainingSet(make_tone_cohort()), FitOptions())
    signals = [np.zeros((2, 50)), *(rng.standard_normal((2, length)) for length in (1, 3, 3000))]
    assert np.isfinite(model.predict(fitted, signals, np.full(4, 50.0))).all()


def test_minirocket_rejects_out_of_bounds_indices():
    model = MODELS.build_plugin({"name": "minirocket", "kernels": 84})
    fitted = model.fit(TrainingSet(make_tone_cohort()), FitOptions())
    corrupted = replace(
        fitted, arrays={**fitted.arrays, "channel_indices": fitted.arrays["channel_indices"] + 1}
    )
    with pytest.raises(CorruptArtifactError):
        model.predict(corrupted, [np.zeros((2, 200))], np.array([50.0]))


def test_fit_rejects_single_class():
    with pytest.raises(InputError, match="two classes"):
        MODELS.build_plugin("linear").fit(
            TrainingSet(make_tone_cohort().select_recordings(range(6))), FitOptions()
        )
