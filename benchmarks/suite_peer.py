"""aeon's models and tsaug's augmentations. It runs in their environment, so it imports nothing of imfsynth.

Each line of its input names a directory with `arrays.npz`. It writes `result.npy` there, and prints the line.
One process serves many calls, so aeon is imported and compiled once.
"""

import sys
from pathlib import Path

import numpy as np

PREDICTION_BATCH_SIZE = 500  # the features of a whole test set would be too large


def build_model(name, is_regression, seed):
    from aeon.classification.convolution_based import MultiRocketClassifier, MultiRocketHydraClassifier
    from aeon.classification.interval_based import QUANTClassifier
    from aeon.regression.convolution_based import MultiRocketHydraRegressor, MultiRocketRegressor
    from aeon.regression.interval_based import QUANTRegressor

    classifier, regressor = {
        "hydra": (MultiRocketHydraClassifier, MultiRocketHydraRegressor),
        "multirocket": (MultiRocketClassifier, MultiRocketRegressor),
        "quant": (QUANTClassifier, QUANTRegressor),
    }[name]
    if is_regression:
        return regressor(random_state=seed)
    return classifier(class_weight="balanced", random_state=seed)


def fit_and_predict(name, seed, X, y, test):
    is_regression = y.dtype.kind == "f"
    model = build_model(name, is_regression, seed).fit(X, y)
    predict = model.predict if is_regression else model.predict_proba
    batches = np.array_split(test, -(-len(test) // PREDICTION_BATCH_SIZE))
    return np.concatenate([predict(batch) for batch in batches])


def extract_multirocket(seed, X):
    """Return the features of `MultiRocketRegressor`, which depend on no target."""
    from aeon.transformations.collection.convolution_based import MultiRocket

    return MultiRocket(n_kernels=10_000, random_state=seed).fit_transform(X)


def apply_tsaug_chain(seed, X):
    """Warp time, crop and stretch, add noise, and scale each channel about its mean."""
    import tsaug

    rng, length, means = np.random.default_rng(seed), X.shape[2], X.mean(2, keepdims=True)
    seeds = rng.integers(2**31, size=3).tolist()
    chain = (
        tsaug.TimeWarp(n_speed_change=3, max_speed_ratio=1.5, seed=seeds[0])
        + tsaug.Crop(size=length - length // 12, resize=length, seed=seeds[1])
        + tsaug.AddNoise(scale=0.01, seed=seeds[2])
    )
    gains = rng.lognormal(0, 0.15, means.shape)  # tsaug has no constant gain
    return (means + gains * chain.augment((X - means).mT).mT).astype(X.dtype)


def apply_coral(seed, X, target, test):
    """Fit skada's CORAL from the rows `X` to the rows `target`, and apply it to the rows `test`."""
    from skada import CORALAdapter

    domains = np.repeat([1, -1], [len(X), len(target)])
    adapter = CORALAdapter().fit(np.vstack([X, target]), sample_domain=domains)
    aligned = adapter.transform(test, sample_domain=np.ones(len(test), int), allow_source=True)
    return aligned + target.mean(0)  # the adapter centres both domains


if __name__ == "__main__":
    for line in sys.stdin:
        directory = Path(line.strip())
        arrays = dict(np.load(directory / "arrays.npz"))
        name, seed = str(arrays.pop("name")), int(arrays.pop("seed"))
        transforms = {"tsaug": apply_tsaug_chain, "multirocket_features": extract_multirocket}
        transform = (transforms | {"coral": apply_coral}).get(name)
        result = transform(seed, **arrays) if transform else fit_and_predict(name, seed, **arrays)
        np.save(directory / "result.npy", result)
        print(line, end="", flush=True)
