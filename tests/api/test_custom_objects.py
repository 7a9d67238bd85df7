"""Models, recipes and data that are passed as Python objects."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

import synth
import train
from synth import InputError
from synth.cli.main import main
from synth.recipes.transform import Transform

X, Y, IDS = synth.example_cohort().to_arrays()


def compute_roughness(signals):
    return np.log(np.diff(signals, 1).std(-1))


def test_table_estimator_matches_scikit_learn():
    table, labels = np.random.default_rng(0).normal(size=(60, 4)), np.arange(60) % 3
    split = synth.split(synth.Cohort.from_arrays(table + labels[:, None] / 2, labels))
    data = synth.make(split, recipe="gaussian", per_class=7)
    (real, training_labels, _), (held_out, *_) = split.training.to_arrays(), split.held_out.to_arrays()
    inputs = (
        np.vstack([real, data["features"]]).astype(float),
        [*training_labels, *data["label"].values.astype(int)],
    )
    for model in (SVC(), RidgeClassifier(), RandomForestClassifier(5, random_state=4)):
        run = train.fit(split, data, model=model)
        assert not hasattr(model, "classes_")
        assert list(run.predictions["predicted"]) == list(model.fit(*inputs).predict(held_out))


@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        RandomForestClassifier(9),
        make_pipeline(FunctionTransformer(compute_roughness), LogisticRegression(C=99)),
    ],
)
def test_signal_estimator_is_accurate_and_deterministic(model, split):
    first, second = (
        train.fit(split, recipe="jitter", per_class=5, model=model, cache=True) for _ in range(2)
    )
    assert first.metrics["accuracy"] > 0.8 and first.predictions.equals(second.predictions)


def test_series_estimator_receives_list_for_unequal_lengths():
    class Series(ClassifierMixin, BaseEstimator):
        __module__ = "aeon.classification"

        def fit(self, X, y):
            self.shapes_ = {item.shape for item in X}
            return self

        def predict(self, X):
            return np.zeros(len(X), int)

    split = synth.split(synth.load_cohort("mine"))
    fitted = train.fit(split, model=Series()).model.fits[0].estimator
    assert fitted.shapes_ == {item.values.shape for item in split.training.recordings}
    assert train.fit(split, model=SVC()).metrics["accuracy"] > 0.8


def test_saved_estimator_loads_without_executing_code(split):
    run = train.fit(split, model=SVC(), out="svc")
    assert train.load("svc").predict_proba(X).equals(run.predict_proba(X))
    pipeline_run = train.fit(
        split, model=make_pipeline(FunctionTransformer(np.std, kw_args={"axis": 2}), SVC()), out="own"
    )
    with pytest.raises(InputError, match=r"trusted=\['numpy.std'\]"):
        train.load("own").predict(X)
    assert list(train.load("own", trusted=["numpy.std"]).predict(X)) == list(pipeline_run.predict(X))


def test_torch_module_is_copied_trained_and_saved(split):
    def make_network():
        return torch.nn.Sequential(
            torch.nn.LazyConv1d(8, 15),
            torch.nn.BatchNorm1d(8),
            torch.nn.ReLU(),
            torch.nn.AdaptiveAvgPool1d(1),
            torch.nn.Flatten(),
            torch.nn.Linear(8, 2),
        )

    torch.manual_seed(0)
    module = make_network()
    before = module[-1].weight.clone()
    options = {"input": "velocity", "epochs": 30, "learning_rate": 0.02, "batch_size": 12}
    run = train.fit(split, recipe="time_shift", per_class=18, model=module, out="run", **options)
    assert run.metrics["accuracy"] > 0.9 and torch.equal(module[-1].weight, before)
    assert train.load("run", module=make_network()).predict_proba(X).equals(run.predict_proba(X))
    batched = run.predict_proba([X[0], X[2, :, :150]]).to_numpy()
    np.testing.assert_allclose(batched[1:], run.predict_proba([X[2, :, :150]]), atol=1e-6)
    with pytest.raises(InputError, match="module="):
        train.load("run").predict(X)
    assert (
        train.fit(split, model=train.BiLSTM(2, 2, hidden=[3]), epochs=1).metrics["by_window"]["count"] == 12
    )


def test_notebook_recipe_works_in_augment_make_and_study(split):
    def define_recipe(body):
        namespace = {"Transform": Transform, "__name__": "__main__"}
        exec(
            f"class Own(Transform):\n gain: float = 1\n def change(self, values, rng): return {body}",
            namespace,
        )
        return namespace["Own"]

    reverse = define_recipe("self.gain * values[:, ::-1]")
    new, _, donors = synth.augment(X, Y, recipe=reverse, gain=2, per_class=3, return_donors=True)
    np.testing.assert_array_equal(new, 2 * X[donors[:, 0], :, ::-1])
    data = synth.make(split, recipe={"name": "chain", "steps": ["duplicate", reverse(gain=3)]}, per_class=6)
    assert np.abs(data["signal"]).max() == 3 * np.abs(split.training.to_arrays()[0]).max()
    assert synth.make(split, recipe=reverse).id != synth.make(split, recipe=define_recipe("-values")).id
    result = train.study(split.cohort, recipes=[reverse], model="spectrum", repeats=2, per_class=2)
    assert result.summary["recipe"].iloc[-1] == "Own per_class=2"


def test_augment_accepts_recipe_preset():
    steps = ["graft", {"name": "rotate", "degrees": 180}]
    options = {"rate": 100, "per_class": 3, "drawing": True}
    explicit = synth.augment(X, Y, recipe={"name": "chain", "steps": steps}, **options)[0]
    np.testing.assert_array_equal(synth.augment(X, Y, recipe="drawings", **options)[0], explicit)


def test_leak_guard_checks_xarray_datasets(split):
    leaky_data = synth.make(split.cohort, recipe="jitter", per_class=12)
    training_data = synth.make(split, recipe="jitter", per_class=12)
    renamed = synth.Cohort.from_arrays(
        X.round(3), Y, subjects=np.char.add("x", IDS), rate=100, channels=["x", "y"], units="mm"
    )
    for partition, data in [
        (split, leaky_data),
        (split, leaky_data.isel(sample=[0, 1])),
        (synth.split(renamed), leaky_data),
    ]:
        with pytest.raises(InputError, match="held-out subjects"):
            train.fit(partition, data, model="spectrum")
    with pytest.raises(InputError, match="not among its sources"):
        train.fit(split, xr.concat([training_data, leaky_data], "sample"), model="spectrum")
    with pytest.raises(InputError, match="does not say whose"):
        train.fit(split, xr.Dataset(training_data.data_vars), model="spectrum")


def test_fit_uses_sliced_or_edited_dataset(split):
    data = synth.make(split, recipe="jitter", per_class=12)
    runs = [
        train.fit(split, item, model="spectrum")
        for item in (data, data.copy(deep=True), data.isel(sample=slice(5)))
    ]
    assert [run.model.fits[0].choices["synthetic_rows"] for run in runs] == [24, 24, 5]
    data["signal"].load()[:] *= 50
    edited = train.fit(split, data, model="spectrum")
    assert runs[0].metrics == runs[1].metrics and not edited.predictions.equals(runs[0].predictions)


def test_predict_preserves_input_order(capsys):
    cohort = synth.load_cohort("mine", window=1)
    run = train.fit(split := synth.split(cohort), model="spectrum", out="run")
    np.testing.assert_allclose(run.predict_proba(split.held_out), run.predictions.iloc[:, -2:], atol=1e-6)
    assert main(["predict", "run", "data/my_study", "--out", "predictions.csv"]) == 0
    expected = pd.read_csv("predictions.csv").query("level == 'recording'").iloc[:, -2:]
    raw = synth.load_cohort("mine").to_arrays()[0]
    for new in (raw, Path("data/my_study")):
        np.testing.assert_allclose(run.predict_proba(new), expected, atol=1e-6)
    raw[1], raw[3, :, 20:] = 0, np.nan
    with pytest.warns(UserWarning, match="03 gets no prediction.*01 gets no prediction: it is flat"):
        assert list(run.predict(raw)[:5]) == ["control", "", "control", "", "control"]


def test_dataframes_and_arrays_yield_equal_cohorts():
    expected = synth.Cohort.from_arrays(
        X, Y, subjects=IDS, rate=100, channels=["x", "y"], covariates={"age": np.arange(24)}
    )
    frames = [pd.DataFrame(item.T, columns=["x", "y"]) for item in X]
    long_frame = pd.concat(
        frame.assign(who=IDS[n], trial=n % 2, kind=Y[n], age=n) for n, frame in enumerate(frames)
    )
    for cohort in (
        synth.Cohort.from_arrays(
            frames, pd.Series(Y), subjects=IDS, rate=100, covariates=pd.DataFrame({"age": range(24)})
        ),
        synth.Cohort.from_arrays(
            long_frame.sort_index(kind="stable"),
            "kind",
            subjects="who",
            recording="trial",
            rate=100,
            covariates=["age"],
        ),
    ):
        assert cohort.content_hash == expected.content_hash
    table = synth.Cohort.from_arrays(
        long_frame[::200].drop(columns="trial"), "kind", subjects="who", covariates=["age"]
    )
    assert table.traits.channels == ("x", "y") and np.array_equal(table.to_arrays()[0], X[:, :, 0])


def test_epochs_supply_labels_rate_and_units():
    import mne

    def make_epochs(rows):
        info = mne.create_info(["Cz", "Pz", "bad", "STI"], 100, ["eeg", "eeg", "eeg", "stim"])
        info["bads"] = ["bad"]
        events = np.column_stack(
            [200 * np.arange(len(rows)), np.zeros(len(rows), int), 1 + (Y[rows] == "tremor")]
        )
        codes = {name: code for name, code in (("control", 1), ("tremor", 2)) if code in events[:, 2]}
        table = pd.DataFrame({"who": IDS[rows]})
        return mne.EpochsArray(
            np.tile(X[rows], (1, 2, 1)), info, events, event_id=codes, metadata=table, verbose=False
        )

    expected = synth.Cohort.from_arrays(
        X, Y, subjects=IDS, rate=100, channels=["Cz", "Pz"], units="V", time_locked=True
    )
    assert (
        synth.Cohort.from_arrays(make_epochs(np.arange(24)), subjects="who").content_hash
        == expected.content_hash
    )
    item = [make_epochs(rows) for rows in np.arange(24).reshape(12, 2)]
    assert synth.Cohort.from_arrays(item, subjects=IDS[::2]).content_hash == expected.content_hash
    assert len(synth.Cohort.from_arrays(item).subjects) == 12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda split: synth.split(X), "not a Cohort"),
        (lambda split: synth.split(split.cohort, "folds", kk=2), "split.kk is not a setting"),
        (lambda split: synth.make(synth.split(split.cohort, "within_subject", k=2)), "Take one"),
        (lambda split: synth.make(split, recipe="jiter"), "Did you mean jitter"),
        (lambda split: synth.make(split, recipe=SVC), "not a subclass of Recipe"),
        (lambda split: synth.Cohort.from_arrays(X, Y, windows=1), "Did you mean window"),
        (lambda split: synth.Cohort.from_arrays(X[:, 0], Y, rate=100), r"X\[:, None\]"),
        (lambda split: synth.Cohort.from_arrays(X, Y, positive="ill"), "not a class"),
        (
            lambda split: synth.load_cohort(synth.decompose_cohort(split.cohort), window=1),
            "cannot be applied",
        ),
        (
            lambda split: synth.make(
                synth.load_cohort(synth.decompose_cohort(split.cohort)), decompose="emd"
            ),
            "made with memd",
        ),
        (lambda split: train.fit(split, per_class=3), "Give a recipe"),
        (lambda split: train.fit(split, model=SVC), "such as SVC"),
        (lambda split: train.fit(split, model=SVC(), epochs=2), "model.epochs is not a setting"),
        (lambda split: train.fit(split, model=LinearRegression()), "Give a classifier"),
        (lambda split: train.fit(split, model=torch.nn.Linear(3, 2)), "The module fails"),
        (lambda split: train.study(split.cohort, split="all", model="spectrum"), "holds nobody out"),
    ],
)
def test_invalid_argument_raises_input_error(call, message, split):
    with pytest.raises(InputError, match=message):
        call(split)


def test_dataset_labels_and_donors_work_in_scikit_learn(split):
    data = synth.make(split, recipe="jitter", per_class=10)
    X, y, groups = data["signal"].values[:, :, 0], data["label"].values, data["donor_subject"].values[:, 0]
    predicted = cross_val_predict(KNeighborsClassifier(1), X, y, groups=groups, cv=LeaveOneGroupOut())
    assert len(predicted) == len(y) and set(predicted) <= set(split.cohort.labels)
