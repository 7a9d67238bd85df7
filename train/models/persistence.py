"""Saving an estimator with skops, and loading it without executing code from the file.

skops does not trust decision trees, because native code follows their indices without a bounds check.
They are accepted here once those indices have been validated.
"""

import gc
from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from synth.errors import InputError

_TREE_TYPES = {
    "sklearn.tree._tree.Tree",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
}
# Pure Python, with no access to files and no lookup of attributes by a stored name.
_SAFE_TYPES = {
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.feature_selection._univariate_selection.f_regression",
    "sklearn.model_selection._split.KFold",
    "sklearn.model_selection._split.StratifiedKFold",
    "sklearn.model_selection._split.StratifiedShuffleSplit",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.utils._bunch.Bunch",
}
# The modules whose estimators store only sums over samples, unless they have a `_PER_SAMPLE_ATTRIBUTES`.
_SHAREABLE_MODULES = (
    *("calibration", "compose", "decomposition", "discriminant_analysis", "dummy"),
    *("ensemble", "feature_selection", "impute._base", "linear_model", "multiclass", "naive_bayes"),
    *("neighbors._nearest_centroid", "neural_network", "pipeline", "preprocessing", "svm", "tree"),
)
_PER_SAMPLE_ATTRIBUTES = {"support_vectors_", "X_fit_", "oob_decision_function_", "oob_prediction_"}
_PER_SAMPLE_ATTRIBUTES |= {"cv_results_", "_sample_weight", "inlier_mask_", "outliers_"}


def check_shareable(root: Any) -> None:
    """Raise InputError unless every estimator within `root` is known to store no single training sample."""
    prefixes = tuple(f"sklearn.{module}" for module in _SHAREABLE_MODULES)
    for estimator in (value for value in _iter_objects(root) if hasattr(type(value), "fit")):
        has_samples = any(vars(estimator).get(name) is not None for name in _PER_SAMPLE_ATTRIBUTES)
        if has_samples or not type(estimator).__module__.startswith(prefixes):
            raise InputError(
                f"{type(estimator).__name__} {'stores' if has_samples else 'may store'} values of single "
                "recordings, so it is not packed. Use a linear model, trees or a network."
            )


def save_estimator(estimator: Any) -> bytes:
    from skops.io import dumps

    if type(estimator).__module__.startswith("sklearn.model_selection"):
        estimator = getattr(estimator, "best_estimator_", estimator)  # a search's scorer is not trusted
    try:
        return dumps(estimator)
    except Exception as error:  # skops propagates any exception of the estimator's methods
        raise InputError(
            f"The estimator cannot be saved without its code ({error}). Keep run.metrics instead."
        ) from None


def load_estimator(serialised: bytes, trusted: Sequence[str]) -> Any:
    from skops.io import get_untrusted_types, loads

    untrusted = set(get_untrusted_types(data=serialised)) - set(trusted) - _SAFE_TYPES
    cause = "types that could execute code"
    if untrusted <= _TREE_TYPES:
        estimator = loads(serialised, trusted=[*trusted, *_SAFE_TYPES, *_TREE_TYPES])
        if not untrusted or _are_trees_valid(estimator):
            return estimator
        cause = "trees that are damaged, or whose indices cannot be validated"
    raise InputError(
        f"This run's estimator contains {cause}. If you trust its source, "
        f"open it with train.load(PATH, trusted={sorted(untrusted - _TREE_TYPES or untrusted)})."
    )


def _are_trees_valid(root: Any) -> bool:
    try:
        return all(map(_is_valid, _iter_objects(root)))
    except AttributeError, TypeError, ValueError, LookupError:
        return False


def _iter_objects(root: Any) -> Iterator[Any]:
    """Yield every object that `root` refers to, except the `tree_` of a decision tree estimator."""
    pending, visited = [root], {}
    while pending:
        value = pending.pop()
        if id(value) in visited or isinstance(value, type | ModuleType | FunctionType | np.ufunc):
            continue
        visited[id(value)] = value
        yield value
        if isinstance(value, lazy.sklearn.tree.BaseDecisionTree):
            pending += [attribute for name, attribute in vars(value).items() if name != "tree_"]
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            pending.append(np.asarray(value).tolist())
        else:
            pending += gc.get_referents(value)


def _is_valid(value: Any) -> bool:
    """Check the invariants that the native code of the estimator `value` relies on."""
    sklearn = lazy.sklearn
    if isinstance(value, sklearn.tree._tree.Tree):  # only its estimator checks the input's width
        return False
    if not isinstance(value, sklearn.base.BaseEstimator):
        return True
    if any(isinstance(getattr(type(value), name, None), FunctionType) for name in vars(value)):
        return False  # an attribute that hides a method could disable that check
    if isinstance(value, sklearn.tree.BaseDecisionTree) and "tree_" in vars(value):
        tree = value.tree_
        if type(tree) is not sklearn.tree._tree.Tree or not tree.node_count == tree.capacity > 0:
            return False
        children = np.stack([tree.children_left, tree.children_right])
        return tree.value.size > 0 and _are_nodes_valid(children[0] == -1, children, tree.feature, value)
    if isinstance(value, sklearn.ensemble._gb.BaseGradientBoosting) and "estimators_" in vars(value):
        return _is_boosting_valid(value)
    return "_predictors" not in vars(value) or _is_histogram_boosting_valid(value)


def _are_nodes_valid(is_leaf: Array, children: Array, features: Array, estimator: Any) -> bool:
    """Check that every split has a valid feature and two later nodes, which also excludes cycles."""
    splits, width = np.flatnonzero(~is_leaf), estimator.n_features_in_
    has_children = (splits < children[:, splits]) & (children[:, splits] < len(is_leaf))
    has_feature = (features[splits] >= 0) & (features[splits] < width)
    return type(width) is int and len(is_leaf) > 0 and bool((has_children & has_feature).all())


def _is_boosting_valid(model: Any) -> bool:
    """Only the first tree checks the input's width, and tree k adds to column k of the initial scores."""
    trees, width, dummy = model.estimators_, model.n_features_in_, lazy.sklearn.dummy
    return (
        type(trees) is np.ndarray
        and type(model.init_) in (str, dummy.DummyClassifier, dummy.DummyRegressor)
        and all(type(tree) is lazy.sklearn.tree.DecisionTreeRegressor for tree in trees.flat)
        and all("tree_" in vars(tree) and tree.n_features_in_ == width for tree in trees.flat)
        and all(
            model._raw_predict_init(np.zeros((row_count, width))).shape == (row_count, trees.shape[1])
            for row_count in (1, 3)
        )
    )


def _is_histogram_boosting_valid(model: Any) -> bool:
    """Reject categorical splits and preprocessing, which use further unchecked indices."""
    mapper = model._bin_mapper
    if model._preprocessor is not None or hasattr(model, "_in_fit") or np.any(mapper.is_categorical_):
        return False
    if any(type(predictors) is not list for predictors in (model._predictors, *model._predictors)):
        return False
    for nodes in (predictor.nodes for predictors in model._predictors for predictor in predictors):
        if type(nodes) is not np.ndarray or nodes["is_categorical"].any():
            return False
        children = np.stack([nodes["left"], nodes["right"]])
        if not _are_nodes_valid(nodes["is_leaf"] != 0, children, nodes["feature_idx"], model):
            return False
    return True
