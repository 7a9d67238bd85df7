"""Fit another library's generator. It runs in that library's environment, so it imports nothing of imfsynth.

python generator_peer.py mostlyai|tsgm DIRECTORY

It reads `X` (sample, channel, time), the class indices `y`, the requested `labels`, `seed` and the training
limit in CPU `seconds` from arrays.npz, and writes `samples` and the `seconds` that it used to result.npz.
"""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np


def fit_mostlyai(X, y, seconds, seed, epsilon=None):
    """Fit the sequential TabularARGN, with a window as a sequence of rows and its class as the context."""
    import pandas as pd
    from mostlyai.engine import TabularARGN
    from mostlyai.engine._tabular import training
    from mostlyai.engine.domain import DifferentialPrivacyConfig

    training.time = SimpleNamespace(time=time.process_time)  # its limit then does not depend on the load
    _, channel_count, length = X.shape
    columns = [f"channel{channel}" for channel in range(channel_count)]

    def build_context(labels):
        return pd.DataFrame(
            {"window": np.arange(len(labels)).astype(str), "label": [f"class{label}" for label in labels]}
        )

    rows = pd.DataFrame(X.mT.reshape(-1, channel_count).astype(np.float64), columns=columns)
    rows["window"] = np.arange(len(X)).repeat(length).astype(str)
    model = TabularARGN(
        max_training_time=seconds / 60,
        max_sequence_window=length,
        value_protection=bool(epsilon),
        differential_privacy=epsilon
        and DifferentialPrivacyConfig(max_epsilon=epsilon - 1, value_protection_epsilon=1, delta=1e-5),
        tgt_context_key="window",
        tgt_encoding_types=dict.fromkeys(columns, "TABULAR_NUMERIC_BINNED"),
        ctx_data=build_context(y),
        ctx_primary_key="window",
        random_state=seed,
    ).fit(rows)

    def generate_samples(labels):
        windows = dict(list(model.sample(ctx_data=build_context(labels)).groupby("window")))
        samples = np.tile(X.mean((0, 2))[:, None], (len(labels), 1, length))
        for key, window in windows.items():  # it also draws the length; a short sequence is repeated
            samples[int(key)] = np.resize(window[columns].to_numpy(np.float32), (length, channel_count)).T
        return samples

    return generate_samples


def fit_tsgm(X, y, seconds, seed):
    """Fit tsgm's conditional VAE. Its convolutional GAN runs an LSTM over 16 times the window, too slowly."""
    os.environ["NUMBA_DISABLE_JIT"] = "1"  # importing its metrics would compile for half a minute
    import tsgm  # isort: skip - it selects the backend of keras
    import keras
    import torch

    keras.utils.set_random_seed(seed)
    one_hot, scaler = np.eye(y.max() + 1, dtype=np.float32), tsgm.utils.TSFeatureWiseScaler((0, 1))
    scaled, latent_size = scaler.fit_transform(X.mT).astype(np.float32), 4
    networks = tsgm.models.architectures.zoo["cvae_conv5"](
        seq_len=X.shape[2], feat_dim=X.shape[1], latent_dim=latent_size, output_dim=len(one_hot)
    )
    model = tsgm.models.cvae.cBetaVAE(networks.encoder, networks.decoder, latent_size, temporal=False)
    model.compile(optimizer=keras.optimizers.Adam())
    rng, deadline = np.random.default_rng(seed), time.process_time() + seconds
    while time.process_time() < deadline:
        rows = rng.integers(len(X), size=32)
        model.train_step((torch.from_numpy(scaled[rows]), torch.from_numpy(one_hot[y[rows]])))

    @torch.no_grad()
    def generate_samples(labels):
        batches = [model.generate(torch.from_numpy(one_hot[part]))[0] for part in np.array_split(labels, 10)]
        return scaler.inverse_transform(torch.cat(batches).numpy()).mT

    return generate_samples


if __name__ == "__main__":
    directory, fit_generator = Path(sys.argv[2]), {"mostlyai": fit_mostlyai, "tsgm": fit_tsgm}[sys.argv[1]]
    arrays, start = np.load(directory / "arrays.npz"), time.process_time()
    options = {"epsilon": float(arrays["epsilon"])} if "epsilon" in arrays else {}
    generate = fit_generator(
        arrays["X"], arrays["y"], float(arrays["seconds"]), int(arrays["seed"]), **options
    )
    seconds = time.process_time() - start
    np.savez(directory / "result.npz", samples=generate(arrays["labels"]), seconds=seconds)
