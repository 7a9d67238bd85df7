import subprocess
import sys
from collections import Counter
from types import ModuleType

import numpy as np
import pandas as pd
import pytest

import synth
from synth.core.arrays import pad_signals
from synth.errors import InputError
from synth.recipes import engine
from synth.recipes.sampler import RecipeSampler
from synth.recipes.training_data import DonorPool
from tests.builders import make_tone_cohort
from tests.commands import read_code_blocks
from tests.recipes.pools import fit_named_recipe

COHORT = make_tone_cohort(per_class=4, lengths=(80, 120))
SIGNALS = [recording.values for recording in COHORT.recordings]
LABELS = [recording.label for recording in COHORT.recordings]
TABLE = np.c_[np.random.default_rng(0).standard_normal((30, 3)), np.arange(30) % 3]
CLASSES = np.repeat([10, 2], [22, 8])


@pytest.mark.parametrize("recipe", ["carrier", "recombine", "time_warp"])
def test_lists_and_padded_arrays_give_the_same_samples(recipe):
    padded = pad_signals(SIGNALS, length=130)
    unpadded, labels = synth.augment(SIGNALS, LABELS, recipe=recipe, per_class=6)
    np.testing.assert_array_equal(
        synth.augment(padded, LABELS, recipe=recipe, per_class=6)[0], pad_signals(unpadded, length=130)
    )
    np.testing.assert_array_equal(padded, pad_signals(SIGNALS, length=130))
    assert labels.tolist() == ["fast"] * 6 + ["slow"] * 6


def test_augment_equals_dataset_at_any_worker_count(monkeypatch):
    expected = np.concatenate(
        [batch.values for batch in fit_named_recipe(DonorPool(COHORT), "jitter", seed=3).batches()]
    )
    monkeypatch.setattr(engine, "VALUES_PER_BATCH", 2000)
    for workers in 1, 4:
        samples, _ = synth.augment(pad_signals(SIGNALS), LABELS, recipe="jitter", seed=3, workers=workers)
        np.testing.assert_array_equal(samples, expected)


@pytest.mark.parametrize(
    ("per_class", "counts"),
    [(3, {2: 3, 10: 3}), ("balance", {2: 14}), ("2.5x", {2: 20, 10: 55}), ({10: 4}, {10: 4}), (0, {})],
)
def test_per_class_sets_counts(per_class, counts):
    samples, labels = synth.augment(TABLE, CLASSES, recipe="gaussian", per_class=per_class)
    assert Counter(labels.tolist()) == counts and samples.shape == (len(labels), 4)
    assert labels.dtype == CLASSES.dtype and samples.dtype == np.float64


def test_none_generates_no_samples():
    assert synth.augment(TABLE, CLASSES, recipe="none", per_class=5)[0].shape == (0, 4)


def test_categorical_columns_are_detected_unless_declared():
    assert set(synth.augment(TABLE, CLASSES, recipe="gaussian")[0][:, 3]) == {0, 1, 2}
    samples, _ = synth.augment(TABLE, CLASSES, recipe="gaussian", discrete=[0])
    assert set(samples[:, 0]) == set(TABLE[:, 0]) and len(set(samples[:, 3])) == 200


def test_strided_read_only_and_integer_arrays():
    X = np.arange(240).reshape(4, 30, 2).transpose(0, 2, 1)
    X.flags.writeable = False
    samples, labels = synth.augment(X, [True, False] * 2, recipe="duplicate", per_class=2)
    assert sorted(samples.tolist()) == X.tolist() and labels.dtype == bool


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (TABLE[0], CLASSES, {}, "has the shape"),
        ([], [], {}, "no values"),
        (TABLE.astype(str), CLASSES, {}, "real numbers"),
        (TABLE, CLASSES[1:], {}, "each of the 30 samples"),
        (TABLE, [None, *CLASSES[1:]], {}, "missing values"),
        (TABLE, [np.nan, *CLASSES[1:]], {}, "missing values"),
        (np.where(TABLE == 2, np.nan, TABLE), CLASSES, {}, r"X\[2\] has missing"),
        ([[[1, np.nan, 3]]], [0], {}, r"X\[0\] has missing"),
        ([[[1, 2]], [[1, np.inf]]], [0, 1], {}, r"X\[1\] has missing"),
        ([SIGNALS[0], SIGNALS[1][:1]], [0, 0], {}, "2 channels"),
        (TABLE, CLASSES, {"per_class": {3: 1}}, "not a class"),
        (TABLE, CLASSES, {"per_class": -1}, r"recipe\.per_class"),
        (TABLE, CLASSES, {"per_class": "lots"}, "not a count"),
        (TABLE, CLASSES, {"per_class": 10**12}, "the limit is"),
        (np.ones((1, 1, 10**5)), [0], {"per_class": 10**6}, "limit in memory"),
        (TABLE, CLASSES, {"sigm": 1}, "Did you mean sigma"),
        (TABLE, CLASSES, {"rate": 0}, "rate=0"),
        (TABLE, CLASSES, {"discrete": [4]}, "positions from 0 to 3"),
        (TABLE, [1] + [0] * 29, {}, "Class '1' has one training row"),
    ],
)
def test_invalid_input_is_rejected(X, y, options, message):
    with pytest.raises(InputError, match=message):
        synth.augment(X, y, recipe="jitter", **options)


def test_sampler_balances_only_training_folds():
    from imblearn.pipeline import make_pipeline
    from sklearn.dummy import DummyClassifier
    from sklearn.model_selection import GridSearchCV

    pipeline = make_pipeline(RecipeSampler(), DummyClassifier())
    search = GridSearchCV(
        pipeline, {"recipesampler__recipe": ["gaussian", "mixup"]}, cv=2, error_score="raise"
    )
    search.fit(TABLE, CLASSES)
    assert search.best_estimator_[-1].class_prior_.tolist() == [0.5, 0.5]
    assert len(search.predict(TABLE)) == 30


def test_sampler_preserves_pandas_containers():
    frame, labels = pd.DataFrame(TABLE, columns=list("abcd")), pd.Series(CLASSES, name="kind").astype(str)
    X, y = RecipeSampler().fit_resample(frame, labels)
    pd.testing.assert_frame_equal(X[:30], frame)
    pd.testing.assert_series_equal(y[:30], labels)
    assert y.value_counts().tolist() == [22, 22]


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_torch_dataset_redraws_each_epoch_in_loader_workers():
    import torch

    from synth.recipes.torch_dataset import FreshSamples

    dataset = FreshSamples.from_arrays(SIGNALS, LABELS, recipe="jitter", per_class={"slow": 5})
    loader = torch.utils.data.DataLoader(dataset, batch_size=5, num_workers=1, persistent_workers=True)
    for epoch in 0, 1:
        dataset.set_epoch(epoch)
        (signals, lengths, classes), *real = loader
        np.testing.assert_array_equal(
            torch.cat([batch[0] for batch in real]),
            pad_signals([recording.values for recording in COHORT.recordings], fill=0),
        )
        assert [dataset.classes[index] for batch in real for index in batch[2]] == [
            recording.label for recording in COHORT.recordings
        ]
        expected = fit_named_recipe(DonorPool(COHORT), "jitter").generate_batch("slow", 0, 5, epoch=epoch)
        np.testing.assert_array_equal(signals, np.nan_to_num(expected.values))
        assert lengths.tolist() == expected.lengths.tolist() and classes.tolist() == [1] * 5


def test_loading_recipe_classes_imports_no_heavy_library():
    code = (
        "import sys; from synth.recipes.base import RECIPES;"
        "list(map(RECIPES.load_class, RECIPES.list_names()));"
        "print(*{'numba', 'scipy', 'torch', 'sklearn', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_documented_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_example, plugin_example = read_code_blocks("recipes.md", "python")
    monkeypatch.setitem(sys.modules, "documented", module := ModuleType("documented"))
    exec(save_example, names := vars(module))
    np.testing.assert_array_equal(
        names["data"]["signal"], synth.make(names["split"], recipe="jitter")["signal"]
    )
    exec(plugin_example, names)
    assert names["data"].sizes["slot"] == 2 and len(set(names["data"]["subject"].values)) == 200
