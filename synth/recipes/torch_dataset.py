"""A torch dataset of the real samples, and of synthetic samples that are redrawn in each epoch."""

from bisect import bisect_right
from itertools import accumulate
from typing import Any, Self

import torch
from torch.utils.data import Dataset

from synth.core.arrays import pad_signals
from synth.recipes.api import fit_arrays
from synth.recipes.engine import FittedRecipe


class FreshSamples(Dataset):
    """A torch dataset of synthetic samples that are new in each epoch, followed by the real ones.

    An item is (signal, length, class): a zero-padded (channel, time) tensor, its length, and an index
    into `classes`, or the target if that is numeric. It depends only on the seed, its index and the epoch,
    with any number of loader workers. A loaded recipe that holds no recordings gives no real items.

    Parameters
    ----------
    fitted : FittedRecipe
        From `synth.fit_recipe`. `FreshSamples.from_arrays` takes what `synth.augment` takes instead.

    Examples
    --------
    >>> import synth
    >>> split = synth.split(synth.example_cohort())
    >>> from torch.utils.data import DataLoader
    >>> samples = synth.FreshSamples(synth.fit_recipe(split, per_class=18))
    >>> samples.set_epoch(1)
    >>> signals, lengths, classes = next(iter(DataLoader(samples, batch_size=48)))
    >>> tuple(signals.shape)
    (48, 2, 200)
    """

    def __init__(self, fitted: FittedRecipe) -> None:
        self.fitted = fitted
        self.classes = list(fitted.counts)
        self._offsets = [0, *accumulate(fitted.counts.values())]
        members = fitted.data.members.values() if fitted.data.has_values else ()
        self._real = [(index, code) for code, indices in enumerate(members) for index in indices.tolist()]
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # visible to persistent workers

    @classmethod
    def from_arrays(cls, X: Any, y: Any, **options: Any) -> Self:
        """Create the dataset from the arguments of `synth.augment`."""
        return cls(fit_arrays(X, y, **options)[0])

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch. The synthetic samples of epoch 0 are the dataset that `imfsynth make` writes."""
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        return self._offsets[-1] + len(self._real)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int, int | float]:
        index, data = range(len(self))[index], self.fitted.data
        if index >= self._offsets[-1]:
            recording, code = self._real[index - self._offsets[-1]]
            values = data.signals.get_signal(recording)
            values, target = values.T if data.is_table else values, data.targets[recording]
        else:
            code = bisect_right(self._offsets, index) - 1
            start = index - self._offsets[code]
            batch = self.fitted.generate_batch(self.classes[code], start, start + 1, epoch=int(self._epoch))
            values, target = batch.to_signals()[0], data.resolve_targets(batch)[0]
        padded = pad_signals([values], length=self.fitted.max_length, fill=0)[0]
        label = float(target) if data.target_kind == "number" else code
        return torch.from_numpy(padded), values.shape[1], label
