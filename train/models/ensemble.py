"""The `ensemble` model. This module does not import torch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from synth.core import lazy
from synth.core.arrays import Array, ArrayMap
from synth.core.hashing import make_rng
from synth.core.progress import track_progress
from train.models import neural
from train.models.base import FitOptions, Fitted, Model, TrainingSet, add_key_prefix, select_key_prefix
from train.models.classical.minirocket import MiniRocketModel, import_rocket
from train.models.neural.architectures import FrameBiLSTMModel
from train.models.numeric_readout import add_numeric_readout, predict_numbers
from train.models.readout import LOGIT_ADJUSTMENT_TAU, RIDGE_LOGIT_SCALE, compute_log_prior
from train.models.ridge import compute_ridge_scores, fit_ridge
from train.models.solvers import use_deterministic_solvers
from train.models.validation import ExampleInfo

RIDGE_PENALTIES = {"summary": 0.004, "rocket": 0.001}  # per feature
MEMBER_WEIGHTS = {"networks": 0.3, "summary": 0.5, "rocket": 0.2}
MAX_ROCKET_LENGTH = 4096


class EnsembleModel(Model):
    """A weighted logit average of `frame_bilstm` networks and two ridge classifiers.

    One ridge reads the summary features of `frame_bilstm`, and the other reads MiniRocket features of the
    central 4,096 points. Each fits one-hot classes `y` to `d` standardised features `x`,
    with equal weight for every class:

        minimise mean(|y - W x - b|^2) + penalty * d * |W|^2    (penalty: 0.004 summary, 0.001 MiniRocket)
        ridge_logits = 4 * (W x + b) - 0.25 * log(max(n / max(n), 1/4))
        z = 0.3 * mean(log(network_p)) + 0.5 * summary_logits + 0.2 * minirocket_logits
        p = calibrate(z, dynamics_ridge, sparse_ridge)    (as in `frame_bilstm`)

    `n` counts the training subjects of each class, as in `frame_bilstm`. For a numeric target, one ridge
    reads both sets of features, and is blended with the networks' mean: see `train.models.numeric_readout`.

    References: Dempster, Schmidt and Webb (2021), "MiniRocket: a very fast (almost) deterministic transform
    for time series classification", KDD.
    Menon et al. (2021), "Long-tail learning via logit adjustment", ICLR.
    """

    networks: int = Field(3, ge=1, le=64)  # the number of frame biLSTMs, each with a different seed
    epochs: PositiveInt = 25  # per network
    kernels: int = Field(1680, ge=84, le=100_000)  # the number of MiniRocket features

    revision: ClassVar[int] = 8
    takes = frozenset({"signals"})
    predicts_numbers = True

    @property
    def network_model(self) -> FrameBiLSTMModel:
        return FrameBiLSTMModel.from_mapping({"name": "frame_bilstm", "epochs": self.epochs})

    def check_input(self, kind: str, *, has_features: bool) -> None:
        super().check_input(kind, has_features=has_features)
        import_rocket()  # fails before any sample is generated

    def fit(self, data: TrainingSet, run: FitOptions) -> Fitted:
        real, model = data.real, self.network_model
        preprocessing = model.fit_preprocessing(real, None)
        kernels = MiniRocketModel.from_mapping({"kernels": self.kernels}).fit_preprocessing(real, run.seed)
        arrays = preprocessing | add_key_prefix("kernels", kernels)
        load_examples = neural.training.build_example_loader(model, preprocessing, data)
        blocks = [_apply_rocket(kernels, values, rates) for values, rates, _ in data.iter_blocks()]
        tables = {
            "summary": model.get_summaries(arrays, load_examples(0).inputs),
            "rocket": np.vstack(blocks),
        }
        losses = []
        for index in track_progress(range(self.networks), "Training networks", self.networks):
            seed = int(make_rng(run.seed, "member", index).integers(2**62))
            options = replace(run, seed=seed, checkpoints=run.checkpoints and run.checkpoints / str(index))
            member = neural.training.fit_network(model, preprocessing, load_examples, data, options)
            arrays |= add_key_prefix(f"member{index}.network", select_key_prefix("network", member.arrays))
            losses.append([row["loss"] for row in member.history])
        history = [{"epoch": epoch, "loss": float(loss)} for epoch, loss in enumerate(np.mean(losses, 0), 1)]
        if not real.labels:
            _, targets, info = load_examples(0)
            arrays |= data.objective.fit_target_scaling(real.recordings)
            fitted = Fitted((), real.traits, arrays, history)
            with use_deterministic_solvers():
                return add_numeric_readout(fitted, np.hstack(list(tables.values())), targets, info, run.seed)
        for name, table in tables.items():
            arrays |= add_key_prefix(name, _fit_member(table, load_examples(0).info, RIDGE_PENALTIES[name]))
        arrays |= model.fit_readout(preprocessing, load_examples(0), run.seed) | {"readout.share": np.ones(1)}
        return Fitted(real.labels, real.traits, arrays, history)

    def predict(self, fitted: Fitted, values: Sequence[Array], rates: Array, *, device: str = "cpu") -> Array:
        arrays, model, outputs = fitted.arrays, self.network_model, []
        inputs = model.prepare_inputs(arrays, values, rates)
        for index in range(self.networks):
            member = replace(fitted, arrays={**arrays, **select_key_prefix(f"member{index}", arrays)})
            outputs.append(neural.training.predict_inputs(model, member, inputs, device=device))
        rocket_features = _apply_rocket(select_key_prefix("kernels", arrays), values, rates)
        if not fitted.classes:
            table = np.hstack([model.get_summaries(arrays, inputs), rocket_features])
            return predict_numbers(fitted, table, np.mean(outputs, 0))
        logits = {
            "networks": np.log(outputs).mean(0),
            "summary": _compute_ridge_logits("summary", arrays, model.get_summaries(arrays, inputs)),
            "rocket": _compute_ridge_logits("rocket", arrays, rocket_features),
        }
        average = np.sum([MEMBER_WEIGHTS[name] * logits[name] for name in logits], 0)
        if "readout.share" not in arrays:  # an older model
            return lazy.scipy.special.softmax(average, axis=1)
        return model.apply_readout(arrays, average, inputs, values, rates)


def _apply_rocket(kernels: ArrayMap, values: Sequence[Array], rates: Array) -> Array:
    starts = (max(signal.shape[1] - MAX_ROCKET_LENGTH, 0) // 2 for signal in values)
    crops = [signal[:, start:][:, :MAX_ROCKET_LENGTH] for signal, start in zip(values, starts, strict=True)]
    return MiniRocketModel.from_mapping({}).extract_features(kernels, crops, rates)


def _fit_member(table: Array, info: ExampleInfo, penalty: float) -> dict[str, Array]:
    """Fit a ridge regression on one-hot classes, with equal weight for every class and for its subjects."""
    classes, weights = info.classes, info.weights / np.bincount(info.classes)[info.classes]
    feature_weights = neural.descriptors.compute_feature_weights(table, classes).astype(np.float32)
    with use_deterministic_solvers():
        ridge = fit_ridge(table, np.eye(classes.max() + 1)[classes], weights, penalty, feature_weights)
    adjustment = LOGIT_ADJUSTMENT_TAU * compute_log_prior(info.data.real) / RIDGE_LOGIT_SCALE
    return {**ridge, "bias": ridge["bias"] - adjustment}


def _compute_ridge_logits(name: str, arrays: ArrayMap, table: Array) -> Array:
    return RIDGE_LOGIT_SCALE * compute_ridge_scores(select_key_prefix(name, arrays), table)
