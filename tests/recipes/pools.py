"""Helpers of the recipe tests."""

from dataclasses import replace

import numpy as np

from synth.cohort.types import Cohort, Traits
from synth.decomposition.registry import METHODS
from synth.recipes.base import RECIPES
from synth.recipes.engine import fit_recipe
from synth.recipes.training_data import DonorPool
from tests.builders import make_recording


def build_pool(cohort, method=None):
    """Decompose `cohort`, and align its modes by index."""
    method = METHODS.build_plugin(method or {"name": "memd", "directions": 8})
    modes = [method.decompose_recording(recording.values) for recording in cohort.recordings]
    return DonorPool(cohort, modes, [np.arange(len(recording_modes.imf)) for recording_modes in modes])


def replace_recordings(cohort, get_changes):
    """Replace the fields that `get_changes(index, recording)` returns."""
    recordings = (
        replace(recording, **get_changes(index, recording))
        for index, recording in enumerate(cohort.recordings)
    )
    return replace(cohort, recordings=tuple(recordings))


def build_table_cohort():
    """Return two classes of 12 rows. The features differ in scale, and the last is categorical."""
    rng = np.random.default_rng(0)
    rows = []
    for index in range(24):
        values = [*((rng.standard_normal(3) + 8 * (index % 2)) * [1, 100, 0.01]), index % 3]
        rows.append(make_recording(f"r{index}", "ab"[index % 2], np.c_[values], rate=0.0))
    return Cohort(tuple(rows), Traits(tuple("wxyz"), ("",) * 4, "rows", discrete=("z",)))


def fit_named_recipe(pool, name, *, seed=0, **settings):
    return fit_recipe(RECIPES.build_plugin({"name": name, **settings}), pool, seed)


def collect_samples(fitted, epoch=0):
    """Return (label, signal, donors) of every sample."""
    return [
        (batch.label, signal, donors)
        for batch in fitted.batches(epoch=epoch)
        for signal, donors in zip(batch.to_signals(), batch.donors, strict=True)
    ]
