"""The contract of every registered model, tested with small settings."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from synth.artifacts.storage.checksums import write_directory
from synth.cohort.types import Cohort, Traits
from synth.core.arrays import NO_DONOR, Batch, pad_signals
from synth.core.threads import use_workers
from synth.errors import InputError
from tests.builders import make_recording
from train.evaluation.objective import create_objective
from train.models.base import MODELS, FitOptions, TrainingSet
from train.serialization import SavedModel, load_model, serialize_model

NETWORK_SETTINGS = {"epochs": 15, "batch_size": 12, "learning_rate": 0.01}
SMALL_SETTINGS = {
    "autoencoder": {"hidden": [24, 16], "epochs": 2, "elm_units": 40, "kernel": "medium_gaussian"},
    "bilstm": {**NETWORK_SETTINGS, "hidden": [12], "pooling": "mean", "learning_rate": 0.03, "epochs": 25},
    "ecg_cnn": {**NETWORK_SETTINGS, "learning_rate": 0.003},
    "lda": {"elm_units": 40, "kernel": "medium_gaussian"},
    "minirocket": {"kernels": 168},
    "transformer": NETWORK_SETTINGS,
}
CASES = [(name, kind) for name in MODELS.list_names() for kind in sorted(MODELS.load_class(name).takes)]
parametrize_models = pytest.mark.parametrize(("name", "kind"), CASES)


def make_cohort(kind, *, per_class, seed, shuffled=False, unit=1.0):
    """Return three classes of tones with unequal lengths, or of Gaussian clusters."""
    rng = np.random.default_rng(seed)
    recordings = []
    for index, true_class in enumerate(np.repeat(range(3), per_class)):
        label = index % 3 if shuffled else true_class  # labels are then independent of the true class
        if kind == "rows":
            values = np.eye(3)[:, [true_class]]
        else:
            cycles = (2, 7, 16)[true_class] * np.arange(rng.choice([56, 64])) / 50
            values = (1 + true_class) * np.sin(2 * np.pi * (cycles + rng.random())) * [[1], [-1], [1]]
        values = unit * (values + 0.1 * rng.standard_normal(values.shape))
        recordings.append(
            make_recording(f"r{index}", "abc"[label], values, rate=0.0 if kind == "rows" else 50.0)
        )
    return Cohort(tuple(recordings), Traits(("x", "y", "z"), ("mV",) * 3, kind))


def build_model(name):
    return MODELS.build_plugin({"name": name, **SMALL_SETTINGS.get(name, {})})


@cache
def fit_model(name, kind):
    with use_workers(2):
        return build_model(name).fit(TrainingSet(make_cohort(kind, per_class=8, seed=0)), FitOptions())


def predict_cohort(model, fitted, cohort):
    return model.predict(
        fitted,
        [recording.values for recording in cohort.recordings],
        np.array([recording.rate for recording in cohort.recordings]),
    )


def compute_accuracy(name, fitted, cohort):
    predicted = np.array(fitted.classes)[predict_cohort(build_model(name), fitted, cohort).argmax(1)]
    return np.mean(predicted == [recording.label for recording in cohort.recordings])


@parametrize_models
def test_model_learns_separable_classes(name, kind):
    assert compute_accuracy(name, fit_model(name, kind), make_cohort(kind, per_class=20, seed=1)) >= 0.9


@parametrize_models
def test_shuffled_labels_give_chance_accuracy(name, kind):
    fitted = build_model(name).fit(
        TrainingSet(make_cohort(kind, per_class=12, seed=0, shuffled=True)), FitOptions()
    )
    shuffled, unshuffled = (
        make_cohort(kind, per_class=51, seed=1, shuffled=shuffled) for shuffled in (True, False)
    )
    assert compute_accuracy(name, fitted, shuffled) == pytest.approx(1 / 3, abs=0.12)  # three standard errors
    assert (
        compute_accuracy(name, fitted, unshuffled) < 0.7
    )  # a looser bound, since one correct label covers a whole class


@parametrize_models
def test_serialisation_preserves_predictions(name, kind, tmp_path):
    held_out = make_cohort(kind, per_class=3, seed=1)
    write_directory(
        tmp_path, serialize_model(SavedModel(build_model(name), (fit_model(name, kind),))), subjects=()
    )
    loaded = load_model(tmp_path)
    actual = predict_cohort(loaded.model, loaded.fits[0], held_out)
    np.testing.assert_array_equal(actual, predict_cohort(build_model(name), fit_model(name, kind), held_out))
    assert actual.shape == (9, 3) and (actual >= 0).all()
    np.testing.assert_allclose(actual.sum(1), 1, 1e-5)


@parametrize_models
def test_batch_prediction_equals_individual_predictions(name, kind):
    model, fitted, held_out = build_model(name), fit_model(name, kind), make_cohort(kind, per_class=2, seed=1)
    individual = [
        predict_cohort(model, fitted, held_out.select_recordings([index]))[0]
        for index in range(len(held_out))
    ]
    np.testing.assert_allclose(predict_cohort(model, fitted, held_out), individual, atol=1e-4)


@parametrize_models
def test_predictions_are_invariant_to_workers_and_units(name, kind):
    unit = 2.0**-20  # a power of two scales every value exactly
    with use_workers(1):
        fitted = build_model(name).fit(
            TrainingSet(make_cohort(kind, per_class=8, seed=0, unit=unit)), FitOptions()
        )
        actual = predict_cohort(build_model(name), fitted, make_cohort(kind, per_class=3, seed=1, unit=unit))
    expected = predict_cohort(
        build_model(name), fit_model(name, kind), make_cohort(kind, per_class=3, seed=1)
    )
    np.testing.assert_array_equal(actual, expected)


@parametrize_models
def test_model_learns_from_synthetic_samples(name, kind):
    """Each class has one attenuated, channel-reversed real recording, so only the samples are informative."""
    source, real = make_cohort(kind, per_class=12, seed=0), make_cohort(kind, per_class=1, seed=2)
    real = replace(
        real,
        recordings=tuple(
            replace(recording, values=0.1 * recording.values[::-1]) for recording in real.recordings
        ),
    )

    def generate_batches(epoch):
        for donor, label in enumerate(source.labels):
            signals = [recording.values for recording in source.recordings if recording.label == label]
            lengths = np.array([signal.shape[1] for signal in signals])
            yield Batch(
                label,
                pad_signals(signals),
                lengths,
                np.full(12, real.recordings[0].rate),
                np.full((12, 1), donor),
            )

    fitted = build_model(name).fit(TrainingSet(real, generate_batches), FitOptions())
    assert compute_accuracy(name, fitted, make_cohort(kind, per_class=20, seed=1)) >= 0.9


def test_building_models_imports_no_heavy_library():
    code = (
        "import sys; from train.models.base import MODELS; list(map(MODELS.build_plugin, MODELS.built_in));"
        "print(*sorted({'torch', 'sklearn', 'scipy', 'numba'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""


@pytest.mark.parametrize("name", MODELS.built_in)
def test_only_discriminant_models_reject_numeric_target(name):
    model = MODELS.build_plugin(name)
    model.check_objective(create_objective(["a", "b"]))
    if name not in ("lda", "autoencoder"):
        model.check_objective(create_objective([]))
        return
    with pytest.raises(InputError, match=f"model={name} has no numeric output"):
        model.check_objective(create_objective([]))


@pytest.mark.parametrize(("name", "module"), [("linear", "torch"), ("frame_bilstm", "torch._dynamo")])
def test_fit_avoids_slow_import(name, module):
    code = (
        "import sys; from tests.models.test_contract import fit_model;"
        f"fit_model({name!r}, 'signals'); assert {module!r} not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_select_task_renumbers_donors_and_keeps_unused_slots():
    cohort = make_cohort("rows", per_class=2, seed=0)
    tasks = ["sit", "walk"] * 3
    pairs = zip(cohort.recordings, tasks, strict=True)
    recordings = tuple(replace(recording, covariates={"task": task}) for recording, task in pairs)
    donors = np.array([[0, 2], [1, 5], [3, NO_DONOR]])
    values = np.arange(9, dtype=np.float32).reshape(3, 3, 1)
    batch = Batch("a", values, np.ones(3, int), np.zeros(3), donors, np.array(["sit", "walk", "walk"]))
    subset = TrainingSet(replace(cohort, recordings=recordings), lambda epoch: [batch]).select_task("walk")
    (selected,) = subset.synthetic(0)
    assert [recording.id for recording in subset.real.recordings] == ["r1", "r3", "r5"]
    assert selected.donors.tolist() == [[0, 2], [1, NO_DONOR]]
    np.testing.assert_array_equal(selected.values, values[1:])
