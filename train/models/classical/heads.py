"""Classifiers of projected rows. `fit` returns plain arrays, which are all that `compute_scores` needs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Protocol

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array, ArrayMap
from synth.core.hashing import make_rng
from synth.core.threads import parallel_map

BLOCK_ROWS = 1024
MIN_WIDE_COLUMNS = 1024

# Saved models store an activation by its index.
ACTIVATIONS = {
    "sigmoid": lambda x: 0.5 + 0.5 * np.tanh(0.5 * x),
    "sine": np.sin,
    "hard_limit": lambda x: (x >= 0).astype(x.dtype),
    "triangular": lambda x: np.maximum(1 - np.abs(x), 0),
    "radial": lambda x: np.exp(-np.minimum(x * x, 30)),  # the limit avoids slow subnormal numbers
}

# (degree, gamma): a polynomial (1 + x·y)^degree, or for degree 0 the Gaussian exp(-gamma |x - y|²).
KERNELS = {
    "linear": (1, 1.0),
    "quadratic": (2, 1.0),
    "cubic": (3, 1.0),
    "fine_gaussian": (0, 16.0),
    "medium_gaussian": (0, 1.0),
    "coarse_gaussian": (0, 1 / 16),
}


def split_blocks(rows: Array) -> list[Array]:
    return np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS))


class Head(Protocol):
    name: ClassVar[str]
    hyperparameters: ClassVar[tuple[str, ...]]  # the fields that cross-validation selects

    def fit(self, rows: Array, labels: Array, weights: Array) -> dict[str, Array]:
        """`labels` must include every class, and `weights` has one entry per row."""

    @staticmethod
    def compute_scores(arrays: ArrayMap, rows: Array) -> Array:
        """Return (sample, class) decision values, which are highest for the predicted class."""


@dataclass(frozen=True)
class Softmax:
    """Multinomial logistic regression."""

    name: ClassVar[str] = "softmax"
    hyperparameters: ClassVar[tuple[str, ...]] = ("cost",)
    cost: float  # the inverse of the L2 penalty
    epochs: int = 200

    def fit(self, rows: Array, labels: Array, weights: Array) -> dict[str, Array]:
        """The optimal slopes lie in the span of the rows, so a wide table is fitted in a basis of that."""
        if rows.shape[1] < max(MIN_WIDE_COLUMNS, 2 * len(rows)):
            return self._fit_coordinates(rows, labels, weights)
        points = rows.astype(np.float64)
        gram = points @ points.T
        jitter = 1e-10 * (gram.diagonal().max() or 1)  # centred or repeated rows are linearly dependent
        coordinates = np.linalg.cholesky(gram + jitter * np.eye(len(rows)))
        arrays = self._fit_coordinates(coordinates.astype(rows.dtype), labels, weights)
        factors = lazy.scipy.linalg.solve_triangular(coordinates.T, arrays["slopes"].T)
        return {**arrays, "slopes": (factors.T @ points).astype(arrays["slopes"].dtype)}

    def _fit_coordinates(self, rows: Array, labels: Array, weights: Array) -> dict[str, Array]:
        classifier = lazy.sklearn.linear_model.LogisticRegression(max_iter=self.epochs)
        classifier.fit(rows, labels, self.cost * weights)  # sample weights scale the loss as `C` does
        slopes, bias = classifier.coef_, classifier.intercept_
        if labels.max() == 1:  # scikit-learn stores only the second class's coefficients
            slopes, bias = np.vstack([0 * slopes, slopes]), np.append(0, bias)
        return {"slopes": slopes, "bias": bias}

    @staticmethod
    def compute_scores(arrays: ArrayMap, rows: Array) -> Array:
        return rows @ arrays["slopes"].T + arrays["bias"]


@dataclass(frozen=True)
class Elm:
    """An extreme learning machine: a random hidden layer, then ridge regression on one-hot classes."""

    name: ClassVar[str] = "elm"
    hyperparameters: ClassVar[tuple[str, ...]] = ("activation", "ridge")
    activation: str
    ridge: float  # relative to the mean variance of the hidden units
    units: int
    seed: int

    def fit(self, rows: Array, labels: Array, weights: Array) -> dict[str, Array]:
        return self.fit_stream([(rows, labels, weights)], labels.max() + 1)

    def fit_stream(self, batches: Iterable[tuple[Array, Array, Array]], class_count: int) -> dict[str, Array]:
        """Sum the normal equations over `batches` of (rows, labels, weights), in constant memory."""
        layer: dict[str, Array] = {}
        moments = np.zeros((self.units + class_count + 1,) * 2)
        for rows, labels, weights in batches:
            layer = layer or self._initialise_layer(rows)
            blocks = zip(*map(split_blocks, (rows, labels, weights)), strict=True)
            for block_moments in parallel_map(partial(_compute_moments, layer, class_count), blocks):
                moments += block_moments
        mean = moments[-1, :-1] / moments[-1, -1]
        covariance = moments[:-1, :-1] / moments[-1, -1] - np.outer(mean, mean)
        hidden_covariance, cross_covariance = np.hsplit(covariance[: self.units], [self.units])
        penalty = self.ridge * (np.trace(hidden_covariance) / self.units or 1)
        output = np.linalg.solve(hidden_covariance + penalty * np.eye(self.units), cross_covariance)
        return {**layer, "output": output, "bias": mean[self.units :] - mean[: self.units] @ output}

    def _initialise_layer(self, rows: Array) -> dict[str, Array]:
        rng = make_rng(self.seed, "elm")
        layer = {
            "input": 1.5 * rng.standard_normal((rows.shape[1], self.units), np.float32),
            "offset": rng.uniform(-2, 2, self.units).astype(np.float32),
            "activation": np.array([list(ACTIVATIONS).index(self.activation)]),
            "level": np.zeros(self.units, np.float32),
        }
        # Approximately centred activations keep the float32 sums of products accurate.
        return {**layer, "level": _compute_hidden_activations(layer, rows[:BLOCK_ROWS]).mean(0)}

    @staticmethod
    def compute_scores(arrays: ArrayMap, rows: Array) -> Array:
        return _compute_hidden_activations(arrays, rows) @ arrays["output"] + arrays["bias"]


def _compute_hidden_activations(layer: ArrayMap, rows: Array) -> Array:
    activation = list(ACTIVATIONS.values())[layer["activation"].item()]
    return activation(rows @ layer["input"] + layer["offset"]) - layer["level"]


def _compute_moments(layer: ArrayMap, class_count: int, block: tuple[Array, Array, Array]) -> Array:
    """Return the weighted Gram matrix of the hidden units, the one-hot classes and a constant."""
    rows, labels, weights = block
    one_hot, constant = np.eye(class_count, dtype=np.float32)[labels], np.ones((len(rows), 1), np.float32)
    design = np.hstack([_compute_hidden_activations(layer, rows), one_hot, constant])
    design *= np.sqrt(weights[:, None], dtype=np.float32)
    return design.T @ design


@dataclass(frozen=True)
class Svm:
    """One-versus-one support vector machines."""

    name: ClassVar[str] = "svm"
    hyperparameters: ClassVar[tuple[str, ...]] = ("kernel", "cost")
    kernel: str
    cost: float
    per_class: int  # only the first rows of each class are used, since fitting takes quadratic time

    def fit(self, rows: Array, labels: Array, weights: Array) -> dict[str, Array]:
        subset = np.concatenate(
            [np.flatnonzero(labels == label)[: self.per_class] for label in np.unique(labels)]
        )
        weights = (
            weights * (np.bincount(labels, weights) / np.bincount(labels[subset], weights[subset]))[labels]
        )
        degree, gamma = KERNELS[self.kernel]
        classifier = lazy.sklearn.svm.SVC(
            C=self.cost,
            kernel="poly" if degree else "rbf",
            degree=degree,
            gamma=gamma,
            coef0=1,
            max_iter=100 * len(subset),  # a polynomial kernel on outliers can otherwise take hours
            random_state=0,  # unused, but without it scikit-learn draws from the global generator
        ).fit(rows[subset], labels[subset], weights[subset])
        sign = -1 if labels.max() == 1 else 1  # scikit-learn negates the binary decision function
        return {
            "vectors": rows[subset][classifier.support_],
            "counts": classifier.n_support_,
            "coefficients": sign * classifier.dual_coef_,
            "bias": sign * classifier.intercept_,
            "kernel": np.array([degree, gamma]),
        }

    @staticmethod
    def compute_scores(arrays: ArrayMap, rows: Array) -> Array:
        """Return each class's minimum pairwise margin, which is positive for at most one class."""
        (degree, gamma), vectors = arrays["kernel"], arrays["vectors"].astype(np.float64)
        products = rows @ vectors.T
        if degree:
            kernel = (1 + products) ** int(degree)
        else:
            kernel = np.exp(gamma * (2 * products - (rows**2).sum(1)[:, None] - (vectors**2).sum(1)))
        offsets, class_count = np.cumsum(arrays["counts"])[:-1], len(arrays["counts"])
        blocks = zip(np.hsplit(kernel, offsets), np.hsplit(arrays["coefficients"], offsets), strict=True)
        # In libsvm's layout, the support vectors of a class have one row of coefficients per other class.
        terms = np.stack([similarities @ coefficients.T for similarities, coefficients in blocks], 1)
        first, second = np.triu_indices(class_count, 1)
        decisions = terms[:, first, second - 1] + terms[:, second, first] + arrays["bias"]
        margins = np.full((len(rows), class_count, class_count), np.inf)
        margins[:, first, second], margins[:, second, first] = decisions, -decisions
        return margins.min(2)


HEADS: dict[str, type[Head]] = {"elm": Elm, "svm": Svm, "softmax": Softmax}
