"""Any recipe as a sampler for imbalanced-learn pipelines."""

from collections.abc import Mapping
from typing import Any
from warnings import warn

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from synth.core.arrays import Array
from synth.core.plugins import Choice
from synth.recipes.api import augment


class RecipeSampler(BaseEstimator):
    """A step of an imbalanced-learn pipeline, which adds synthetic samples during fit but not during predict.

    Parameters
    ----------
    recipe, seed
        As in `synth.augment`.
    per_class : int, mapping or str
        Unless it is set, the classes are balanced, or doubled if they are equally large.
    settings : mapping
        Further options of `synth.augment`.

    Examples
    --------
    >>> import synth
    >>> X, y, ids = synth.example_cohort().to_arrays()
    >>> X_all, y_all = synth.RecipeSampler("jitter", per_class=8).fit_resample(X, y, subjects=ids)
    >>> X.shape, X_all.shape
    ((24, 2, 200), (40, 2, 200))
    """

    def __init__(
        self,
        recipe: Choice = "gaussian",
        *,
        per_class: int | str | Mapping[Any, int] | None = None,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.recipe = recipe
        self.per_class = per_class
        self.seed = seed
        self.settings = settings

    def fit_resample(self, X: Any, y: Any, subjects: Any = None) -> tuple[Any, Any]:
        """Return the real samples followed by the new ones, in the container types of `X` and `y`."""
        options = {"subjects": subjects, **(self.settings or {})}
        is_balanced = pd.Series(np.ravel(y)).value_counts().nunique() == 1
        if is_balanced and self.per_class == "balance":
            warn('The classes are equally large, so per_class="balance" adds no sample.', stacklevel=2)
        per_class = ("1x" if is_balanced else "balance") if self.per_class is None else self.per_class
        samples, labels = augment(X, y, recipe=self.recipe, per_class=per_class, seed=self.seed, **options)
        return _append_samples(X, samples), _append_samples(y, labels)

    def fit(self, X: Any, y: Any) -> RecipeSampler:
        """Return self. The sampler is stateless: each `fit_resample` call fits the recipe again."""
        return self


def _append_samples(real: Any, synthetic: Array | list[Array]) -> Any:
    if isinstance(synthetic, list):
        return [*real, *synthetic]
    combined = np.concatenate([np.asarray(real, synthetic.dtype), synthetic])
    if isinstance(real, pd.DataFrame):
        return pd.DataFrame(combined, columns=real.columns)
    return pd.Series(combined, dtype=real.dtype, name=real.name) if isinstance(real, pd.Series) else combined
