"""Models and augmentations of other libraries, as functions of arrays."""

import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from subprocess import PIPE

import numpy as np

from benchmarks.convolutions import predict_with_convolutions
from benchmarks.networks import NETWORKS, predict_with_network
from synth.core.threads import get_worker_count

AEON_MODELS = ("hydra", "multirocket", "quant")
MODELS = ("convolutions", *NETWORKS, *AEON_MODELS)


@cache
def start_peer_process(python):
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(get_worker_count()))
    command = [python, Path(__file__).with_name("suite_peer.py")]
    return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=os.environ | threads)


def call_peer_process(python, name, **arrays):
    """Run the model or augmentation `name` of suite_peer.py under the interpreter `python`."""
    if python is None:
        raise ValueError(f"{name!r} needs the Python of an environment with aeon and tsaug. Pass --peers.")
    process = start_peer_process(python)
    with tempfile.TemporaryDirectory() as directory:
        np.savez(Path(directory, "arrays.npz"), name=name, **arrays)
        print(directory, file=process.stdin, flush=True)
        if not process.stdout.readline():
            raise RuntimeError(f"{python} exited with status {process.wait()} while it ran {name!r}.")
        return np.load(Path(directory, "result.npy"))


def predict_with_peer(model, X, y, test, *, seed=0, python=None):
    """Fit `model` to `X` (sample, channel, time) and `y`, and return its predictions for `test`.

    They are (sample,) numbers if `y` has a float dtype, and otherwise (sample, class) probabilities in the
    order of `np.unique(y)`. `model` is "convolutions", one of the classifiers in `NETWORKS`, or one of
    `AEON_MODELS`, which run under `python`.
    """
    y = np.asarray(y)
    y = y if y.dtype.kind == "f" else np.unique(y, return_inverse=True)[1]
    X, test = np.asarray(X, np.float32), np.asarray(test, np.float32)
    if model == "convolutions":
        return predict_with_convolutions(X, y, test, seed)
    if model in NETWORKS:
        return predict_with_network(model, X, y, test, seed)
    return call_peer_process(python, model, X=X, y=y, test=test, seed=seed)


def augment_with_tsaug(X, *, seed=0, python=None):
    """Return one augmented version of each sample of `X` (sample, channel, time)."""
    return call_peer_process(python, "tsaug", X=X, seed=seed)
