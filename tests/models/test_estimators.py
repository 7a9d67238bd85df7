"""Labels, ids, input formats and saving of scikit-learn estimators."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import synth
import train
from synth.errors import InputError
from train.models.identity import compute_object_digest
from train.models.persistence import load_estimator, save_estimator

TABLE, INDICES = np.random.default_rng(0).normal(size=(60, 4)), np.arange(60) % 3


@pytest.mark.parametrize("classes", [[1, 2, 10], ["b", "a", "c"], [0.0, 1.0, 5.0], [True, False, False]])
@pytest.mark.parametrize("estimator_class", [LogisticRegression, SVC])
def test_class_weight_matches_scikit_learn(classes, estimator_class):
    split = synth.split(synth.Cohort.from_arrays(TABLE, np.array(classes)[INDICES]))
    (X, y, _), (held_out, *_) = split.training.to_arrays(), split.held_out.to_arrays()
    model = estimator_class(class_weight={classes[0]: 1000})
    predicted = list(map(str, train.fit(split, model=model).predict(held_out)))
    assert predicted == list(map(str, clone(model).fit(X, y).predict(held_out)))
    assert predicted.count(str(classes[0])) > len(predicted) / 3


def test_class_weight_matches_text_labels_and_rejects_unknown_ones():
    split = synth.split(synth.Cohort.from_arrays(TABLE, (INDICES + 1).astype(str)))
    run = train.fit(split, model=LogisticRegression(class_weight={1: 1000}))
    assert set(run.predictions["predicted"]) == {"1"}
    with pytest.raises(InputError, match="has the key 0, but the classes are 1, 2, 3"):
        train.fit(split, model=LogisticRegression(class_weight={0: 1000}))


def make_model(function):
    return make_pipeline(FunctionTransformer(function), LogisticRegression())


def make_selector(index):
    return lambda x: x[..., index]


def test_pipelines_that_differ_in_a_function_get_different_ids():
    functions = [
        lambda x: x.std(2),
        lambda x: x.mean(2),
        *(lambda x, index=index: x[..., index] for index in (0, 1)),
        *map(make_selector, (0, 1)),
        *(eval("lambda x: x[..., INDEX]", {"INDEX": index}) for index in (0, 1)),
        *(partial(function, axis=2) for function in (np.min, np.max)),
    ]
    assert len({compute_object_digest(make_model(function)) for function in functions}) == len(functions)
    split = synth.split(synth.example_cohort())
    ids = [train.fit(split, model=make_model(functions[index])).model.card.id for index in (0, 1, 0)]
    assert ids[0] == ids[2] != ids[1]


def test_digest_is_the_same_in_every_process():
    script = (
        "import numpy as np; from train.models.identity import compute_object_digest\n"
        "SCALE = {'a', 'b', 'c'}\n"
        "class Step:\n def apply(self): return np.std(SCALE)\n"
        "print(compute_object_digest([Step(), lambda: SCALE, np.random.RandomState(0)]))"
    )
    assert len({subprocess.check_output([sys.executable, "-c", script]) for _ in range(2)}) == 1


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: GridSearchCV(model, {"logisticregression__C": [1.0]}, cv=2),
        lambda model: make_pipeline("passthrough", GridSearchCV(model, {}, cv=2)),
        lambda model: ensemble.VotingClassifier([("only", model)], voting="soft"),
    ],
)
def test_wrapped_pipeline_gets_the_input_of_the_bare_one(wrap):
    split, model = synth.split(synth.example_cohort()), make_model(lambda x: x.std(axis=2))
    assert train.fit(split, model=wrap(model)).predictions.equals(train.fit(split, model=model).predictions)


def test_ensemble_gets_features_unless_every_member_takes_signals():
    model = ensemble.VotingClassifier([("own", make_model(np.tanh)), ("svm", SVC())])
    assert (
        train.fit(synth.split(synth.example_cohort()), model=model).model.fits[0].estimator.n_features_in_
        == 32
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(3),
        ensemble.AdaBoostClassifier(n_estimators=2),
        ensemble.GradientBoostingClassifier(n_estimators=2),
        ensemble.HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=2),
        MLPClassifier(4, max_iter=2),
        CalibratedClassifierCV(ensemble.ExtraTreesClassifier(2), cv=2),
        GridSearchCV(DecisionTreeClassifier(), {"max_depth": [1, 2]}, cv=2, scoring="f1_macro"),
    ],
)
def test_saved_estimator_opens_without_trust(model, tmp_path):
    run = train.fit(
        synth.split(synth.Cohort.from_arrays(TABLE, INDICES + 9)), model=model, out=tmp_path / "run"
    )
    assert train.load(tmp_path / "run").predict_proba(TABLE).equals(run.predict_proba(TABLE))


@pytest.mark.parametrize(
    ("field", "value"), [("children_left", 0), ("children_right", 10**6), ("feature", 4), ("feature", -1)]
)
def test_tree_with_invalid_index_is_refused(field, value):
    forest = ensemble.RandomForestClassifier(2, random_state=0).fit(TABLE, INDICES)
    getattr(forest.estimators_[1].tree_, field)[0] = value
    with pytest.raises(InputError, match="trees that are damaged"):
        load_estimator(save_estimator(make_pipeline(forest)), ())


def test_trees_that_bypass_the_input_check_are_refused():
    tree = DecisionTreeClassifier().fit(TABLE, INDICES)
    boosting = ensemble.GradientBoostingClassifier(n_estimators=2).fit(TABLE, INDICES)
    boosting.estimators_ = np.tile(boosting.estimators_, 2)
    histogram = ensemble.HistGradientBoostingClassifier(max_iter=1, min_samples_leaf=2).fit(TABLE, INDICES)
    histogram._predictors[0][0].nodes["left"][0] = 10**6
    unchecked = DecisionTreeClassifier().fit(TABLE, INDICES)
    del unchecked.n_features_in_
    for model in (make_pipeline(tree, tree.tree_), boosting, histogram, unchecked):
        with pytest.raises(InputError, match="trees that are damaged"):
            load_estimator(save_estimator(model), ())
