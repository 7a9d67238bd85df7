"""The EMG paper's two models: linear discriminant analysis, and a sparse autoencoder."""

from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from synth.core import lazy
from synth.core.arrays import Array, ArrayMap
from synth.core.hashing import make_rng
from synth.core.progress import track_progress
from synth.core.settings import Settings
from synth.features.emg import EmgFeatures
from synth.features.spectrogram import Spectrogram
from train.models import neural
from train.models.classical import projection
from train.models.classical.base import ClassicalModel, ProjectionFitter
from train.models.classical.heads import ACTIVATIONS, KERNELS, Elm, Head, Softmax, Svm
from train.models.classical.selection import FeatureTable

BATCH_ROWS = 128
BATCHES_PER_EPOCH = 16  # independent of the row count, so that every recipe gets the same optimiser steps
MAX_RELATIVE_STEP = 0.1  # the largest relative change of a code or an output in one step of Adam

type Tensor = lazy.torch.Tensor
ELM_PENALTIES = (1e-1, 1e-3, 10.0)
SVM_COSTS = (1.0, 10.0)
SPECTROGRAM_BANDS = 8  # for signals, when there is no features step

type Activation = Literal["sigmoid", "sine", "hard_limit", "triangular", "radial"]
type Kernel = Literal["linear", "quadratic", "cubic", "fine_gaussian", "medium_gaussian", "coarse_gaussian"]


class SparseAutoencoder(Settings):
    # The number of units of each layer.
    hidden: tuple[Annotated[int, Field(ge=1, le=10_000)], ...] = Field((1200, 900), min_length=1)
    l2: NonNegativeFloat = 0.001  # the coefficient of half the summed squared weights
    sparsity_weight: NonNegativeFloat = 4.0  # the coefficient of the Kullback-Leibler term
    sparsity_proportion: float = Field(0.05, gt=0, lt=1)  # the target mean activity of each unit
    epochs: PositiveInt = 10  # per layer; an epoch is a fixed number of minibatches

    def train_stack(self, rows: Array, seed: int) -> tuple[list[Array], Array, list[dict[str, float]]]:
        """Return each layer's (input, unit) weights, their (feature, axis) product, and the loss history.

        `rows` are centred, so the layers need no bias. Linear codes have at most the rank of `rows`, so each
        later layer is trained in a basis of that subspace, with the same loss and much smaller matrices.
        """
        layers: list[Array] = []
        history: list[dict[str, float]] = []
        with neural.torch_state.isolate_torch_state("cpu"):
            inputs = lazy.torch.from_numpy(rows)
            basis = encoder = None  # the identity, for the first layer
            for depth, width in enumerate(self.hidden, 1):
                weights, losses = self._train_layer(inputs, width, make_rng(seed, "layer", depth))
                for loss in losses:
                    history.append({"epoch": len(history) + 1, "layer": depth, "loss": loss})
                layers.append((weights if basis is None else basis @ weights).numpy())
                basis, _ = lazy.torch.linalg.qr(weights.T)
                reduced = weights @ basis
                inputs = inputs @ reduced
                gain = (width / inputs.shape[1]) ** 0.5 / _compute_rms(inputs)  # gives the units an RMS of 1
                basis, inputs = basis * gain, inputs * gain
                encoder = reduced * gain if encoder is None else encoder @ reduced * gain
        return layers, np.asarray(encoder), history

    def _train_layer(self, rows: Tensor, width: int, rng: np.random.Generator) -> tuple[Tensor, list[float]]:
        input_size, gain = rows.shape[1], self.sparsity_proportion / _compute_rms(rows)
        initial_weights = rng.standard_normal((input_size, width), np.float32) * (gain / input_size**0.5)
        encoder = lazy.torch.from_numpy(initial_weights).requires_grad_()
        decoder = lazy.torch.zeros(width, input_size, requires_grad=True)
        parameter_groups = [
            {"params": [encoder], "lr": MAX_RELATIVE_STEP * gain / input_size},
            {"params": [decoder], "lr": MAX_RELATIVE_STEP / (gain * width)},
        ]
        optimiser, losses = lazy.torch.optim.Adam(parameter_groups, fused=True), []
        for _ in track_progress(range(self.epochs), f"Autoencoder of {width} units", self.epochs):
            total = 0.0
            for indices in rng.integers(len(rows), size=(BATCHES_PER_EPOCH, BATCH_ROWS)):
                optimiser.zero_grad()
                loss = self._compute_loss(rows[indices], encoder, decoder)
                loss.backward()
                optimiser.step()
                total += loss.item()
            losses.append(total / BATCHES_PER_EPOCH)
        return encoder.detach(), losses

    def _compute_loss(self, rows: Tensor, encoder: Tensor, decoder: Tensor) -> Tensor:
        """Sum the squared error, the weight decay and the Kullback-Leibler sparsity penalty."""
        codes = rows @ encoder
        error = (codes @ decoder - rows).square().sum(1).mean()
        decay = (encoder.square().sum() + decoder.square().sum()) / 2
        # A linear unit is unbounded, so its activity in [0, 1] is defined as tanh|code|.
        activity, rho = codes.abs().tanh().mean(0).clamp(1e-6, 1 - 1e-6), self.sparsity_proportion
        divergence = rho * (rho / activity).log() + (1 - rho) * ((1 - rho) / (1 - activity)).log()
        return error + self.l2 * decay + self.sparsity_weight * divergence.sum()


def _compute_rms(values: Tensor) -> float:
    return float(values.square().mean().sqrt()) or 1.0


class KernelHeadsModel(ClassicalModel):
    activation: Activation | None = None  # of the extreme learning machine; None selects it by validation
    kernel: Kernel | None = None  # of the SVM; None selects it by validation
    elm_units: int = Field(1000, ge=1, le=10_000)  # the hidden size of the extreme learning machine
    svm_per_class: PositiveInt = 600  # the SVM's row limit per class; real rows come first

    def build_kernel_heads(self, seed: int) -> list[Head]:
        activations = [self.activation] if self.activation else ACTIVATIONS
        kernels = [self.kernel] if self.kernel else KERNELS
        elms = [Elm(name, ridge, self.elm_units, seed) for name in activations for ridge in ELM_PENALTIES]
        return [*elms, *(Svm(name, cost, self.svm_per_class) for name in kernels for cost in SVM_COSTS)]


class LdaModel(KernelHeadsModel):
    """Fisher's discriminant projection, then an ELM or an SVM. Signals are reduced to the EMG features."""

    head: Literal["best", "elm", "svm"] = "best"  # `elm`, `svm`, or `best` to select one by validation
    shrinkage: float = Field(0.01, gt=0, le=1)  # of the within-class covariance, towards the identity

    def compute_features(self, arrays: ArrayMap, stack: Array, rate: float) -> Array:
        return EmgFeatures().measure(stack, rate)

    def build_heads(self, seed: int) -> list[Head]:
        return [head for head in self.build_kernel_heads(seed) if self.head in ("best", head.name)]

    def build_projection_fitter(self, table: FeatureTable, seed: int) -> ProjectionFitter:
        return ProjectionFitter(partial(projection.fit_discriminant_projection, shrinkage=self.shrinkage))


class AutoencoderModel(SparseAutoencoder, KernelHeadsModel):
    """A stacked sparse autoencoder with linear layers, then ELM, SVM and softmax heads (Ibrahim et al. 2021).

    Signals are reduced to an untapered spectrogram with 8 bands. An epoch is 16 steps on 128 rows, and a
    unit's activity is the mean of tanh of its absolute value. `fusion` takes each class's probability
    from the head with the best validation F1 for that class.
    """

    # `fusion`, `best`, `elm`, `svm` or `softmax`.
    head: Literal["fusion", "best", "elm", "svm", "softmax"] = "fusion"

    def compute_features(self, arrays: ArrayMap, stack: Array, rate: float) -> Array:
        return Spectrogram(taper="rectangular", bands=SPECTROGRAM_BANDS).measure(stack, rate)

    def build_heads(self, seed: int) -> list[Head]:
        heads = [*self.build_kernel_heads(seed), *map(Softmax, (10.0, 1.0, 100.0, 1000.0))]
        return [head for head in heads if self.head in ("fusion", "best", head.name)]

    def uses_fusion(self) -> bool:
        return self.head == "fusion"

    def build_projection_fitter(self, table: FeatureTable, seed: int) -> ProjectionFitter:
        """Train the encoder once for all validation folds, since it is unsupervised."""
        scaling = projection.fit_standardisation(table.rows)
        rows = scaling(table.rows)
        layers, encoder, history = self.train_stack(rows, seed)
        axes = projection.compute_principal_axes(rows @ encoder)
        encoding = scaling.compose_matrix(encoder @ axes, table.rows)
        arrays = {f"encoder.{depth}": layer for depth, layer in enumerate(layers, 1)}
        return ProjectionFitter(lambda rows, labels: encoding, history, arrays)
