"""Three linear classifiers that calibrate the default model, and find what its network misses.

Refitting a network in every fold would multiply the training time. A ridge on the network's own summary
features errs on much the same subjects and is solved in closed form, so its folds stand in for the network's.
A second ridge reads `compute_dynamics`, and a third the few features that separate the classes best. Those
two get weight only where their out-of-fold likelihood is clearly higher.
"""

import numpy as np

from synth.cohort.types import Cohort
from synth.core import lazy
from synth.core.arrays import Array, ArrayMap
from synth.core.hashing import make_rng
from train.models.base import add_key_prefix
from train.models.calibration import compute_class_prior, compute_evidence, fit_calibration
from train.models.ridge import RidgeSolver, compute_ridge_scores, fit_standardisation, standardise_features
from train.models.validation import ExampleInfo, resample_indices

MEMBER_PRIORS = {"summary": 1.0, "dynamics": 0.04, "sparse": 0.04}
PENALTIES = {"summary": 0.004, "dynamics": 0.01, "sparse": 0.01}  # per feature
RIDGE_LOGIT_SCALE = 4.0
LOGIT_ADJUSTMENT_TAU = 0.25  # lower than a network's, because a ridge memorises subjects much less
MAX_PRIOR_RATIO = 4
SPARSE_FEATURES_PER_CLASS = 8
MAX_REAL_ROWS, MAX_SYNTHETIC_ROWS = 2000, 600  # a solve takes cubic time
FOLD_COUNT, LARGE_FOLD_COUNT, LARGE_ROW_COUNT = 8, 4, 1000


def compute_log_prior(real: Cohort) -> Array:
    """Return the log of each class's subject count relative to the largest class.

    Oversampling does not add subjects to a minority class, so the logits are adjusted by this prior.
    """
    pairs = {(recording.subject, recording.label) for recording in real.recordings}
    if len(pairs) > len(real.subjects):  # subjects have several labels, so classes have no subject count
        return np.zeros(len(real.labels))
    counts = np.unique([label for _, label in pairs], return_counts=True)[1]
    return np.log((counts / counts.max()).clip(1 / MAX_PRIOR_RATIO))


class ReadoutProblem:
    """The standardised features of a training set, on any subset of which the classifiers can be fitted."""

    def __init__(
        self, summaries: Array, dynamics: Array, info: ExampleInfo, *, is_balanced: bool, seed: int
    ) -> None:
        """`summaries` has a row for each example, and `dynamics` one for each real recording."""
        self.info, self.is_balanced, self.seed = info, is_balanced, seed
        self.class_prior = compute_class_prior(info, is_balanced=is_balanced)
        self.weights, self.one_hot = (
            _subsample_examples(info, seed),
            np.eye(len(self.class_prior))[info.classes],
        )
        self.rows = np.flatnonzero(self.weights)
        self.real_rows = self.rows[self.rows < len(dynamics)]
        tables = summaries[self.rows], dynamics[self.real_rows]
        parts = [fit_standardisation(table, self.weights[self.rows[: len(table)]]) for table in tables]
        self.standardisation = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        self.solvers = [
            RidgeSolver(standardise_features(part, table), self.one_hot[self.rows[: len(table)]])
            for part, table in zip(parts, tables, strict=True)
        ]
        self.real_table = np.hstack([summaries[: len(dynamics)], dynamics])
        self.real_features = np.hstack([solver.features[: len(self.real_rows)] for solver in self.solvers])

    def fit_members(self, examples: Array) -> dict[str, Array]:
        """Fit the classifiers on the indices `examples`, and return the arrays of `compute_member_logits`."""
        rows = np.flatnonzero(np.isin(self.rows, examples))
        real_rows, offset = rows[rows < len(self.real_rows)], 0
        coefficients = np.zeros((len(MEMBER_PRIORS), len(self.class_prior), self.real_table.shape[1]))
        bias = np.zeros(coefficients.shape[:2])
        for member, (name, subset) in enumerate({"summary": rows, "dynamics": real_rows}.items()):
            if len(subset):
                solution, bias[member] = self.solvers[member].solve(
                    subset, self._weigh_rows(subset), PENALTIES[name]
                )
                coefficients[member, :, offset : offset + solution.shape[1]] = solution
                offset += solution.shape[1]
        if len(real_rows):
            columns, solution, bias[2] = self._fit_sparse(real_rows)
            coefficients[2][:, columns] = solution
        if self.is_balanced:
            bias -= LOGIT_ADJUSTMENT_TAU * compute_log_prior(self.info.data.real) / RIDGE_LOGIT_SCALE
        return {**self.standardisation, "weights": np.vstack(list(coefficients)), "bias": bias.ravel()}

    def _weigh_rows(self, rows: Array) -> Array:
        """Return weights with the class totals of `class_prior`."""
        weights, classes = self.weights[self.rows[rows]], self.info.classes[self.rows[rows]]
        return weights * self.class_prior[classes] / np.bincount(classes, weights)[classes]

    def _fit_sparse(self, rows: Array) -> tuple[Array, Array, Array]:
        """Fit a ridge on the features that correlate most with a class. Return them and the solution.

        A feature with the correlation `r` over `n` subjects has a Bayes factor near `(1 - r^2)^(-n/2)`, and
        its prior variance is proportional to the square root of that.
        """
        examples, weights = self.rows[rows], self._weigh_rows(rows)
        features, targets = self.real_features[rows], self.one_hot[examples]
        weights = (weights / weights.sum()).astype(np.float32)
        residuals = (targets - weights @ targets).astype(np.float32)
        variances = weights @ features**2 - (weights @ features) ** 2 + 1e-3
        r_squared = ((residuals.T * weights) @ features) ** 2 / np.outer(
            weights @ residuals**2 + 1e-6, variances
        )
        count = len(set(zip(self.info.subjects[examples], self.info.classes[examples], strict=True)))
        relevance = lazy.scipy.special.softmax(-count / 4 * np.log1p(-r_squared.clip(max=0.999)), 1).mean(0)
        columns = np.argsort(-relevance, kind="stable")[: SPARSE_FEATURES_PER_CLASS * targets.shape[1]]
        gains = np.sqrt(relevance[columns] / relevance[columns].mean())
        solver = RidgeSolver(features[:, columns] * gains, targets)
        coefficients, bias = solver.solve(np.arange(len(rows)), weights, PENALTIES["sparse"])
        return columns, coefficients * gains, bias

    def compute_evidence(self, rows: Array, logits: Array) -> Array:
        """Return the evidence of the `logits` of the real recordings at `rows`."""
        return compute_evidence(logits, self.info.classes[rows], self.info.subjects[rows], self.class_prior)

    def compute_margin(self, arrays: ArrayMap) -> float:
        """Return by how much the first ridge's logit of the true class exceeds the others' in training."""
        logits = compute_member_logits(arrays, self.real_table[self.real_rows])[0]
        contrasts = (self.one_hot[self.real_rows] * len(self.class_prior) - 1) / (len(self.class_prior) - 1)
        return float(np.average(np.vecdot(logits, contrasts), weights=self.weights[self.real_rows]))

    def cross_validate(self) -> Array:
        """Return the evidence of the out-of-fold logits."""
        rows, logits = [np.empty(0, int)], [np.empty((len(MEMBER_PRIORS), 0, len(self.class_prior)))]
        fold_count = FOLD_COUNT if len(self.rows) <= LARGE_ROW_COUNT else LARGE_FOLD_COUNT
        for training, validation in self.info.iter_folds(fold_count, self.seed):
            rows.append(validation)
            logits.append(compute_member_logits(self.fit_members(training), self.real_table[validation]))
        return self.compute_evidence(np.concatenate(rows), np.concatenate(logits, 1))


def _subsample_examples(info: ExampleInfo, seed: int) -> Array:
    """Return the weights of a subsample within the row limits. They are 0 for the other examples."""
    weights, rng, class_count = info.weights, make_rng(seed, "readout"), len(info.data.real.labels)
    for mask, limit in (info.is_real, MAX_REAL_ROWS), (~info.is_real, MAX_SYNTHETIC_ROWS):
        for code in range(class_count) if mask.sum() > limit else ():
            rows = np.flatnonzero(mask & (info.classes == code))
            if len(rows) > (size := max(limit // class_count, 1)):
                counts = np.bincount(resample_indices(rows, weights, size, rng), minlength=len(weights))
                weights[rows] = counts[rows] * len(rows) / size
    return weights


def fit_readout(problem: ReadoutProblem, source: ReadoutProblem | None) -> dict[str, Array]:
    """Fit and calibrate the classifiers. `source` has the real recordings if `problem` has only samples."""
    arrays = problem.fit_members(problem.rows)
    if source is None:
        evidence = problem.cross_validate()
    else:
        # Samples repeat their donors, so folds of samples would find skill in random labels. The model
        # claims no more than the real recordings support, and no more than it achieves on them.
        logits = compute_member_logits(arrays, source.real_table)
        achieved = source.compute_evidence(np.arange(len(source.real_table)), logits)
        evidence = np.minimum(source.cross_validate(), achieved)
    recordings = (source or problem).info.data.real.recordings
    count = len({(recording.subject, recording.label) for recording in recordings})
    calibration = fit_calibration(evidence, list(MEMBER_PRIORS.values()), problem.class_prior, count)
    arrays["margin"] = np.array([problem.compute_margin(arrays)])
    return add_key_prefix("readout", arrays) | add_key_prefix("readout.calibration", calibration)


def compute_member_logits(arrays: ArrayMap, table: Array) -> Array:
    """Map concatenated summaries and dynamics to (member, row, class) logits."""
    scores = compute_ridge_scores(arrays, table).reshape(len(table), len(MEMBER_PRIORS), -1)
    return RIDGE_LOGIT_SCALE * scores.swapaxes(0, 1)
