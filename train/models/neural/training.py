"""The training loop and the inference of every network. This module does not import torch."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import inf
from typing import NamedTuple

import numpy as np

from synth.core.arrays import Array, ArrayMap
from synth.core.hashing import make_rng
from synth.core.progress import print_notice, show_progress
from synth.errors import InputError
from train.evaluation.objective import create_objective
from train.models.base import FitOptions, Fitted, TrainingSet, add_key_prefix, select_key_prefix
from train.models.neural.base import Learner, NetworkModel, NetworkShape
from train.models.neural.checkpoints import read_checkpoint, write_checkpoint
from train.models.validation import ExampleInfo, resample_indices, strip_values

MIN_CHECKPOINT_INTERVAL = 2.0  # seconds; writing a checkpoint takes as long as a short epoch


class Examples(NamedTuple):
    inputs: list[Array]
    targets: Array
    info: ExampleInfo


type ExampleLoader = Callable[[int], Examples]  # maps an epoch to its real and synthetic examples


def build_example_loader(model: NetworkModel, arrays: ArrayMap, data: TrainingSet) -> ExampleLoader:
    """Preprocess the real recordings once, and the synthetic samples once per distinct epoch."""
    real_inputs: list[Array] = []
    for signals, rates, _ in data.iter_real_blocks():
        real_inputs += model.prepare_inputs(arrays, signals, rates)

    @lru_cache(maxsize=1)
    def load_examples(epoch: int) -> Examples:
        inputs, batches = list(real_inputs), []
        targets = [data.objective.encode_recordings(data.real.recordings)]
        for batch in data.synthetic(epoch):
            inputs += model.prepare_inputs(arrays, batch.to_signals(), batch.rates)
            targets.append(data.objective.encode_batch(batch))
            batches.append(strip_values(batch))
        return Examples(inputs, np.concatenate(targets), ExampleInfo.from_batches(data, batches))

    return lambda epoch: load_examples(epoch if data.fresh else 0)


def fit_network(
    model: NetworkModel, arrays: ArrayMap, load_examples: ExampleLoader, data: TrainingSet, run: FitOptions
) -> Fitted:
    """Train a new network, and return its weights together with the preprocessing `arrays`."""
    real, window = data.real, int(arrays["window"][0])
    arrays = {**arrays, **data.objective.fit_target_scaling(real.recordings)}

    def load_scaled_examples(epoch: int) -> Examples:
        examples = load_examples(epoch)
        return examples._replace(targets=data.objective.scale_targets(examples.targets, arrays))

    shape = NetworkShape(len(real.traits.channels), data.objective.output_count, window)
    inputs, _, info = load_examples(0)
    rng = make_rng(run.seed, "statistics")
    rows = np.sort(resample_indices(np.arange(len(inputs)), info.weights, len(inputs), rng))
    buffers = model.fit_buffers(shape, [inputs[row] for row in rows], info.classes[rows])
    with model.open_learner(shape, data.objective, buffers, run) as learner:
        losses = Trainer(model, shape, learner, data, run).run_epochs(load_scaled_examples)
        weights = model.adjust_logits(select_key_prefix("network", learner.copy_state()), real)
    history = [{"epoch": epoch, "loss": loss} for epoch, loss in enumerate(losses, 1)]
    return Fitted(real.labels, real.traits, {**arrays, **add_key_prefix("network", weights)}, history)


def predict_inputs(model: NetworkModel, fitted: Fitted, inputs: Sequence[Array], *, device: str) -> Array:
    """Return the (sample, output) predictions for the result of `model.prepare_inputs`."""
    objective, arrays = create_objective(fitted.classes), fitted.arrays
    shape = NetworkShape(len(fitted.traits.channels), objective.output_count, int(arrays["window"][0]))
    outputs = model.compute_outputs(shape, arrays, inputs, device)
    return objective.unscale_outputs(objective.transform_outputs(outputs), arrays)


def sample_epoch_indices(
    targets: Array, weights: Array, size: int, rng: np.random.Generator, *, equalise: bool
) -> Array:
    """Draw about `size` indices in proportion to `weights`. With `equalise`, every class gets as many."""
    if not equalise:
        return resample_indices(np.arange(len(targets)), weights, size, rng)
    class_indices = [np.flatnonzero(targets == target) for target in np.unique(targets)]
    per_class = max(size // len(class_indices), 1)
    draws = [resample_indices(indices, weights, per_class, rng) for indices in class_indices]
    return rng.permutation(np.concatenate(draws))


class Trainer(NamedTuple):
    """Minibatch training of one network, which resumes after its last complete epoch."""

    model: NetworkModel
    shape: NetworkShape
    learner: Learner
    data: TrainingSet
    run: FitOptions

    def run_epochs(self, load_examples: ExampleLoader) -> list[float]:
        """Run the epochs after the last checkpoint, and return the mean loss of every epoch."""
        model, directory = self.model, self.run.checkpoints
        losses: list[float] = []
        if directory and (checkpoint := read_checkpoint(directory)):
            self.learner.restore_state(checkpoint)
            losses = checkpoint["losses"].tolist()
            print_notice(f"Resuming after epoch {len(losses)} of {model.epochs}.")
        unsaved_state, write_time = None, -inf
        with show_progress(f"Training {model.name}", model.epochs) as advance:
            advance(len(losses))
            try:
                for epoch in range(len(losses), model.epochs):
                    losses.append(self._run_epoch(epoch, load_examples(epoch), advance))
                    if not np.isfinite(losses[-1]):
                        raise InputError(
                            f"Training diverged in epoch {epoch + 1}. Lower model.learning_rate."
                        )
                    if directory:
                        unsaved_state = {"losses": np.array(losses), **self.learner.copy_state()}
                        if time.monotonic() - write_time > MIN_CHECKPOINT_INTERVAL:
                            write_checkpoint(directory, unsaved_state)
                            unsaved_state, write_time = None, time.monotonic()
            finally:
                if directory and unsaved_state:
                    write_checkpoint(directory, unsaved_state)
        return losses

    def _run_epoch(self, epoch: int, examples: Examples, advance: Callable[[float], None]) -> float:
        # The random state of an epoch is derived from `seed` and `epoch`, so a checkpoint does not store it.
        model, rng, targets = self.model, make_rng(self.run.seed, "epoch", epoch), examples.targets
        self.learner.seed_epoch(rng)
        size = model.compute_epoch_size(len(self.data.real), len(targets) - len(self.data.real))
        info, equalise = examples.info, model.balance == "equalise"
        order = sample_epoch_indices(info.classes, info.weights, size, rng, equalise=equalise)
        class_weights = None
        if model.balance == "weights":  # inversely proportional to class size, with a mean of 1 over samples
            counts = np.bincount(info.classes)
            class_weights = len(targets) / (len(counts) * counts)
        loss = progress = 0.0
        for indices in np.split(order, range(model.batch_size, len(order), model.batch_size)):
            crops = [model.crop_input(self.shape, examples.inputs[index], rng) for index in indices]
            inputs = [model.augment_input(crop, rng) for crop in crops]
            fraction = len(indices) / len(order)
            learning_rate = model.compute_learning_rate(epoch, progress + fraction / 2)
            batch_loss = self.learner.train_batch(inputs, targets[indices], class_weights, learning_rate, rng)
            loss, progress = loss + fraction * batch_loss, progress + fraction
            advance(fraction)
        return loss
