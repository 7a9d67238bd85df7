"""`FrameBiLSTM` with one layer and mean pooling in numpy, which a CPU runs without importing torch.

The weights have the names and shapes of the torch module's, so either can run what the other trained. The
prefix `d_` marks the gradient of the loss with respect to a variable.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from synth.core.arrays import Array, ArrayMap
from synth.core.hashing import make_rng
from synth.core.threads import limit_blas_threads, parallel_map
from train.evaluation.objective import Objective
from train.models.base import add_key_prefix, get_saved_array
from train.models.neural import row_kernels
from train.models.neural.base import ADAM_BETAS, ADAM_EPSILON, NetworkShape
from train.models.neural.descriptors import compute_feature_weights, count_features
from train.models.neural.recurrence import Recurrence, backpropagate_recurrence, run_recurrence
from train.models.ridge import FEATURE_WEIGHTS_KEY, MAX_Z_SCORE, invert_std

if TYPE_CHECKING:
    from train.models.neural.architectures import FrameBiLSTMModel

EMBEDDING_SIZE = 32
EMBEDDING_GAIN = 3  # divided by the square root of the feature count
INITIAL_STDS = {"summary": 0.1, "frame": 0.3}  # of the weights of the two embeddings
PREDICTION_BATCH_SIZE = 64
_BUFFER_NAMES = "centre", "gain", FEATURE_WEIGHTS_KEY


def _name_directions(kind: str) -> tuple[str, str]:
    return f"lstm.layers.0.{kind}_l0", f"lstm.layers.0.{kind}_l0_reverse"


def _list_shapes(shape: NetworkShape, units: int) -> dict[str, tuple[int, ...]]:
    """Return the shape of every parameter and buffer."""
    shapes: dict[str, tuple[int, ...]] = {}
    for name, size in zip(INITIAL_STDS, count_features(shape.channels, shape.window), strict=True):
        embedding = {"linear.weight": (EMBEDDING_SIZE, size), "linear.bias": (EMBEDDING_SIZE,)}
        shapes |= add_key_prefix(f"reader.{name}", embedding | dict.fromkeys(_BUFFER_NAMES, (size,)))
    columns = {"weight_ih": (2 * EMBEDDING_SIZE,), "weight_hh": (units,), "bias_ih": (), "bias_hh": ()}
    shapes |= {name: (4 * units, *columns[kind]) for kind in columns for name in _name_directions(kind)}
    return shapes | {"lstm.head.weight": (shape.classes, 2 * units), "lstm.head.bias": (shape.classes,)}


def fit_buffers(shape: NetworkShape, inputs: Sequence[Array], targets: Array) -> dict[str, Array]:
    """Return the standardisation and the feature weights of both embeddings."""
    summary_size, frame_size = count_features(shape.channels, shape.window)
    summaries = np.array([row[0, :summary_size] for row in inputs])
    frames = np.concatenate([row[0, summary_size:] for row in inputs]).reshape(-1, frame_size)
    feature_weights = compute_feature_weights(summaries, targets), np.ones(frame_size)
    buffers: dict[str, Array] = {}
    for name, rows, weights in zip(INITIAL_STDS, (summaries, frames), feature_weights, strict=True):
        centre = rows.mean(0, np.float64).astype(np.float32)
        rows -= centre
        gain = invert_std(np.sqrt(np.einsum("sf,sf->f", rows, rows, dtype=np.float64) / len(rows)))
        buffers |= add_key_prefix(
            f"reader.{name}", dict(zip(_BUFFER_NAMES, (centre, gain, weights), strict=True))
        )
    return {name: array.astype(np.float32) for name, array in buffers.items()}


def _initialise_parameter(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Initialise the parameter `name` as the torch module does, except that an embedding's bias is 0."""
    if name.startswith("reader") and len(shape) == 2:
        return INITIAL_STDS[name.split(".")[1]] * rng.standard_normal(shape, np.float32)
    if "weight_hh" in name:
        basis, triangle = np.linalg.qr(rng.standard_normal(shape))
        return basis * np.sign(triangle.diagonal())
    if "weight" in name:
        return np.sqrt(6 / sum(shape)) * rng.uniform(-1, 1, shape)
    return np.repeat([0, 1, 0, 0], shape[0] // 4) if "bias_ih" in name else np.zeros(shape)


class Embedding(NamedTuple):
    features: Array  # (vector, feature), standardised
    outputs: Array  # (vector, EMBEDDING_SIZE)


class ForwardPass(NamedTuple):
    summary: Embedding
    frame: Embedding  # packed like the rows of `recurrence`
    order: Array  # of the samples in `recurrence`
    lengths: Array  # (sample, 1) frame counts, in that order
    reversal: Array  # the permutation of the packed rows that reverses each sample's frames
    recurrence: Recurrence
    pooled: Array  # (sample, direction × unit)


class FrameNetwork(NamedTuple):
    weights: ArrayMap

    def _stack_directions(self, kind: str) -> Array:
        return np.stack([self.weights[name] for name in _name_directions(kind)])

    def _embed_features(
        self,
        name: str,
        values: Array,
        starts: Array,
        samples: Array,
        noise_std: float,
        rng: np.random.Generator | None,
    ) -> Embedding:
        """Embed the feature vectors at the `starts` of `values`, which belong to `samples`."""
        *scaling, matrix, bias = (
            self.weights[f"reader.{name}.{key}"] for key in (*_BUFFER_NAMES, "linear.weight", "linear.bias")
        )
        size = matrix.shape[1]
        features, shape = np.empty((len(starts), size), np.float32), (samples.max() + 1, size)
        noise = np.zeros(shape, np.int16)
        if rng and noise_std:  # uniform, and the same for all steps of a sample; one draw gives four values
            noise = (
                rng.bit_generator.random_raw(shape[0] * size // 4 + 1)
                .view(np.int16)[: noise.size]
                .reshape(shape)
            )
        scaling.append(noise_std * 3**0.5 / 2**15 * np.sign(scaling[1]))
        limit = np.float32(MAX_Z_SCORE)
        row_kernels.standardise_vectors(
            values, starts, samples, np.array(scaling, "f4"), limit, noise, features
        )
        return Embedding(features, (features @ matrix.T + bias) * (EMBEDDING_GAIN / size**0.5))

    def run_forward(
        self, inputs: Sequence[Array], noise_std: float = 0, rng: np.random.Generator | None = None
    ) -> ForwardPass:
        """Run the layers before the head on `inputs`, the rows of `FrameBiLSTMModel.prepare_inputs`."""
        summary_size, frame_size = (len(self.weights[f"reader.{name}.gain"]) for name in INITIAL_STDS)
        values, sizes = np.concatenate(inputs, 1, dtype=np.float32)[0], np.array([row.size for row in inputs])
        order = np.argsort(-sizes, stable=True)
        starts, lengths = (sizes.cumsum() - sizes)[order], (sizes[order] - summary_size) // frame_size
        steps, ranks = np.nonzero(np.arange(lengths[0])[:, None] < lengths)
        counts = np.bincount(steps)
        reversal = (counts.cumsum() - counts)[lengths[ranks] - 1 - steps] + ranks
        summary = self._embed_features("summary", values, starts, order, noise_std, rng)
        frame_starts = starts[ranks] + summary_size + steps * frame_size
        frame = self._embed_features("frame", values, frame_starts, order[ranks], noise_std, rng)
        frame_weights, summary_weights = np.split(self._stack_directions("weight_ih"), 2, axis=2)
        bias = self._stack_directions("bias_ih") + self._stack_directions("bias_hh")
        recurrence = run_recurrence(
            frame_weights,
            self._stack_directions("weight_hh"),
            np.array([frame.outputs, frame.outputs[reversal]]),
            summary.outputs @ summary_weights.mT + bias[:, None],  # the same for every frame
            counts.tolist(),
        )
        lengths = lengths[:, None].astype(np.float32)
        pooled = (np.hstack(list(recurrence.totals)) / lengths)[np.argsort(order)]
        return ForwardPass(summary, frame, order, lengths, reversal, recurrence, pooled)

    def apply_head(self, pooled: Array) -> Array:
        return pooled @ self.weights["lstm.head.weight"].T + self.weights["lstm.head.bias"]

    def run_backward(self, forward: ForwardPass, d_pooled: Array) -> dict[str, Array]:
        """Return the gradients of the parameters of `run_forward`."""
        d_totals = np.array(np.hsplit(d_pooled[forward.order] / forward.lengths, 2))
        d_frame_weights, d_recurrent, d_inputs, d_offsets = backpropagate_recurrence(
            forward.recurrence, d_totals
        )
        d_input = np.concatenate([d_frame_weights, d_offsets.mT @ forward.summary.outputs], 2)
        d_bias, gradients = d_offsets.sum(1), dict[str, Array]()
        stacked = {"weight_ih": d_input, "weight_hh": d_recurrent, "bias_ih": d_bias, "bias_hh": d_bias}
        for kind, pair in stacked.items():
            gradients |= zip(_name_directions(kind), pair, strict=True)
        d_summary = (d_offsets @ self._stack_directions("weight_ih")[..., EMBEDDING_SIZE:]).sum(0)
        d_frame = d_inputs[0] + d_inputs[1][forward.reversal]
        for name, d_embedded in {"summary": d_summary, "frame": d_frame}.items():
            features = getattr(forward, name).features
            d_outputs = d_embedded * (EMBEDDING_GAIN / features.shape[1] ** 0.5)
            gradients[f"reader.{name}.linear.weight"] = d_outputs.T @ features
            gradients[f"reader.{name}.linear.bias"] = d_outputs.sum(0)
        return gradients


class FrameLearner:
    """The `Learner` of a `FrameNetwork`. Its parameters are views of one array, with the matrices first."""

    def __init__(
        self, model: FrameBiLSTMModel, shape: NetworkShape, objective: Objective, buffers: ArrayMap, seed: int
    ) -> None:
        self.model, self.objective = model, objective
        shapes, rng = _list_shapes(shape, model.hidden[0]), make_rng(seed, "initial weights")
        self.names = sorted(shapes.keys() - buffers.keys(), key=lambda name: (-len(shapes[name]), name))
        initial = [_initialise_parameter(name, shapes[name], rng) for name in self.names]
        self.parameters = np.concatenate(initial, axis=None, dtype=np.float32)
        self.matrix_size = sum(array.size for array in initial if array.ndim == 2)
        views = np.split(self.parameters, np.cumsum([prod(shapes[name]) for name in self.names[:-1]]))
        weights = {name: view.reshape(shapes[name]) for name, view in zip(self.names, views, strict=True)}
        self.network = FrameNetwork({**weights, **buffers})
        self.moments, self.step_count = np.zeros((2, len(self.parameters)), np.float32), np.zeros(1, np.int64)
        self.state = add_key_prefix("network", self.network.weights)
        self.state |= {"adam.moments": self.moments, "adam.steps": self.step_count}

    def copy_state(self) -> dict[str, Array]:
        return {name: array.copy() for name, array in self.state.items()}

    def restore_state(self, state: ArrayMap) -> None:
        for name, array in self.state.items():
            array[:] = get_saved_array(state, name, array.shape)

    def seed_epoch(self, rng: np.random.Generator) -> None:
        """There is no other generator."""

    def train_batch(
        self,
        inputs: Sequence[Array],
        targets: Array,
        class_weights: Array | None,
        learning_rate: float,
        rng: np.random.Generator,
    ) -> float:
        model, network = self.model, self.network
        forward = network.run_forward(inputs, model.noise, rng)
        dropout = (rng.random(forward.pooled.shape) >= model.dropout) / np.float32(1 - model.dropout)
        pooled = forward.pooled * dropout
        loss, d_outputs = self.objective.differentiate_loss(
            network.apply_head(pooled),
            targets,
            class_weights=class_weights,
            label_smoothing=model.label_smoothing,
        )
        d_outputs = (d_outputs / len(inputs)).astype(np.float32)
        gradients = network.run_backward(forward, d_outputs @ network.weights["lstm.head.weight"] * dropout)
        gradients |= {"lstm.head.weight": d_outputs.T @ pooled, "lstm.head.bias": d_outputs.sum(0)}
        self._apply_gradient(
            np.concatenate([gradients[name] for name in self.names], axis=None), learning_rate
        )
        return loss / len(inputs)

    def _apply_gradient(self, gradient: Array, learning_rate: float) -> None:
        """Take a step of Adam (Kingma and Ba 2015), with weight decay `l2` on the matrices only."""
        if self.model.l2:
            gradient[: self.matrix_size] += self.model.l2 * self.parameters[: self.matrix_size]
        self.step_count += 1
        # The moments omit their factors 1 - beta, which join the bias corrections.
        mean_scale, square_scale = ((1 - beta) / (1 - beta ** self.step_count.item()) for beta in ADAM_BETAS)
        for moment, beta, term in zip(self.moments, ADAM_BETAS, (gradient, np.square(gradient)), strict=True):
            moment *= beta
            moment += term
        update = np.sqrt(self.moments[1], out=gradient)
        update += ADAM_EPSILON / square_scale**0.5
        np.divide(self.moments[0], update, out=update)
        update *= float(learning_rate) * mean_scale / square_scale**0.5
        self.parameters -= update


@contextmanager
def open_learner(
    model: FrameBiLSTMModel, shape: NetworkShape, objective: Objective, buffers: ArrayMap, seed: int
) -> Iterator[FrameLearner]:
    with limit_blas_threads(), np.errstate(all="ignore"):  # `Trainer` reports a divergence
        yield FrameLearner(model, shape, objective, buffers, seed)


def compute_outputs(shape: NetworkShape, units: int, arrays: ArrayMap, inputs: Sequence[Array]) -> Array:
    """Return the (sample, output) values of the last layer of the network in `arrays`."""
    shapes = _list_shapes(shape, units)
    network = FrameNetwork(
        {name: get_saved_array(arrays, f"network.{name}", shapes[name]) for name in shapes}
    )
    order, outputs = (
        np.argsort([row.size for row in inputs], stable=True),
        np.empty((len(inputs), shape.classes)),
    )

    def predict_batch(indices: Array) -> None:
        outputs[indices] = network.apply_head(
            network.run_forward([inputs[index] for index in indices]).pooled
        )

    with limit_blas_threads():
        parallel_map(
            predict_batch, np.split(order, range(PREDICTION_BATCH_SIZE, len(order), PREDICTION_BATCH_SIZE))
        )
    return outputs
