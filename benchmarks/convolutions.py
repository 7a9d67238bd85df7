"""Ridge regression on random convolution features: a stand-in for MultiRocket at about 1% of its cost.

As in MultiRocket (Tan et al. 2022), a kernel has nine taps of -1 or 2, reads a sum of random channels of the
signal or of its first difference, and is thresholded at a quantile of its output for one training example.
The features are the proportion and the mean of the positive values.
"""

import numpy as np
from numba import njit
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import RidgeClassifier, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

TAP_COUNT, MAX_CHANNELS = 9, 9
ALPHAS = np.logspace(-3, 3, 10)  # as in aeon
# Leave-one-out validation on augmented data selects no penalty, which overfits with so few features.
CLASSIFIER_ALPHA = 128


@njit(cache=True, fastmath=True)
def convolve_channels(values, channel_mask, taps, dilation, padded, out):
    """Write the zero-padded convolution of the sum of the channels in `channel_mask` into `out`."""
    padded[:] = 0
    total = padded[TAP_COUNT // 2 * dilation :]
    for channel in range(len(values)):
        if channel_mask[channel]:
            for time in range(len(out)):
                total[time] += values[channel, time]
    out[:] = 0
    for tap in range(TAP_COUNT):
        shifted, weight = padded[tap * dilation :], taps[tap]
        for time in range(len(out)):
            out[time] += weight * shifted[time]


@njit(cache=True, fastmath=True)
def pool_convolutions(X, channel_masks, taps, dilations, thresholds):
    length = X.shape[2]
    features = np.empty((len(X), len(taps), 2), np.float32)
    padded, output = np.empty(length + TAP_COUNT * dilations.max(), np.float32), np.empty(length, np.float32)
    for row in range(len(X)):
        for kernel in range(len(taps)):
            convolve_channels(X[row], channel_masks[kernel], taps[kernel], dilations[kernel], padded, output)
            count, total, threshold = np.float32(0), np.float32(0), thresholds[kernel]
            for time in range(length):
                count += np.float32(output[time] > threshold)
                total += max(output[time] - threshold, np.float32(0))
            features[row, kernel, 0], features[row, kernel, 1] = count / length, total / max(count, 1)
    return features.reshape(len(X), -1)


def stack_differences(X):
    """Return the channels of `X` followed by their first differences."""
    return np.ascontiguousarray(np.concatenate([X, np.diff(X, prepend=X[..., :1])], 1), np.float32)


class RandomConvolutions(TransformerMixin, BaseEstimator):
    def __init__(self, kernel_count=640, seed=0):
        self.kernel_count, self.seed = kernel_count, seed

    def fit(self, X, y=None):
        rng, count, (_, channel_count, length) = np.random.default_rng(self.seed), self.kernel_count, X.shape
        sizes = 2 ** rng.uniform(0, np.log2(min(channel_count, MAX_CHANNELS) + 1), (count, 1))
        masks = rng.random((count, channel_count)).argsort(1) < sizes.astype(int)
        is_difference = np.arange(count)[:, None] % 2 == 1
        masks = np.c_[masks & ~is_difference, masks & is_difference]
        taps = np.where(rng.random((count, TAP_COUNT)).argsort(1) < 3, 2, -1).astype(np.float32)
        dilations = (max((length - 1) / (TAP_COUNT - 1), 1) ** rng.random(count)).astype(np.int64)
        quantiles, examples = rng.random(count), stack_differences(X[rng.integers(len(X), size=count)])
        outputs = np.empty((count, length), np.float32)
        padded = np.empty(length + TAP_COUNT * dilations.max(), np.float32)
        for *arguments, output in zip(examples, masks, taps, dilations, outputs, strict=True):
            convolve_channels(*arguments, padded, output)
        thresholds = np.sort(outputs)[np.arange(count), (quantiles * length).astype(int)]
        self.kernels_ = masks, taps, dilations, thresholds
        return self

    def transform(self, X):
        return pool_convolutions(stack_differences(X), *self.kernels_).astype(np.float64)


def predict_with_convolutions(X, y, test, seed):
    """Return numbers for a float `y`, and otherwise the one-hot predictions of the sorted classes."""
    is_regression = y.dtype.kind == "f"
    ridge = RidgeCV(ALPHAS) if is_regression else RidgeClassifier(CLASSIFIER_ALPHA, class_weight="balanced")
    predictions = (
        make_pipeline(RandomConvolutions(seed=seed), StandardScaler(), ridge).fit(X, y).predict(test)
    )
    return predictions if is_regression else 1.0 * (predictions[:, None] == np.unique(y))
