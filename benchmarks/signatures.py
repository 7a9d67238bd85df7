"""Information leaked by a signature: subject identification and waveform reconstruction.

python -m benchmarks.signatures DIRECTORY
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.spatial.distance import cdist

import synth
from benchmarks.suite import load_task_cohort
from benchmarks.timing import print_header, print_row
from synth.decomposition.signatures import compute_band_weights
from synth.recipes.transfer.external import extract_signatures

TASKS = ("PD", "gait", "ADHD", "activity", "gesture", "spiral", "rhythm")


def measure_identification_rate(external):
    """Return the nearest-neighbour identification rate of each subject's last recording, and their count."""
    vectors = np.hstack([np.nan_to_num(part).reshape(len(external), -1) for part in external.signatures])
    vectors = (vectors - vectors.mean(0)) / (vectors.std(0) + 1e-12)
    groups = [
        np.flatnonzero((external.subject == subject) & (external.label == label))
        for subject, label in sorted(set(zip(external.subject, external.label, strict=True)))
    ]
    groups = [indices for indices in groups if len(indices) > 1]
    gallery, probes = (
        np.concatenate([indices[: len(indices) // 2] for indices in groups]),
        [indices[-1] for indices in groups],
    )
    matches = external.subject[gallery[cdist(vectors[probes], vectors[gallery]).argmin(1)]]
    return np.mean(matches == external.subject[probes]), len(set(external.subject[probes]))


def measure_reconstruction(cohort, external):
    """Return the median |correlation| of a recording with noise shaped by its signature, and by another."""
    rng, scores = np.random.default_rng(0), []
    for index in rng.integers(len(cohort), size=500):
        values, rate = cohort.recordings[index].values[0], cohort.recordings[index].rate
        weights = compute_band_weights(np.fft.rfftfreq(len(values), 1 / rate), external.centres)
        amplitudes = np.exp(np.nan_to_num(external.signatures.size[[index, rng.integers(len(cohort))], :, 0]))
        phases = np.exp(2j * np.pi * rng.random((2, weights.shape[1])))
        reconstructions = np.fft.irfft(
            np.sqrt(amplitudes**2 / weights.sum(1) @ weights) * phases, len(values)
        )
        if values.std():
            scores.append(np.abs(np.corrcoef(values, reconstructions)[0, 1:]))
    return np.median(scores, 0)


def print_pack_size(data_directory):
    with TemporaryDirectory() as directory:
        store, pack = Path(directory, "store"), Path(directory, "pack.zip")
        synth.decompose_cohort(synth.load_cohort("pads_tasks", root=data_directory / "pads_tasks"), out=store)
        synth.pack(store, pack, key=Path(directory, "key"), signatures=True)
        store_bytes = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
        print(
            f"\npads_tasks: a store of {store_bytes / 1e6:.0f} MB, and signatures of "
            f"{pack.stat().st_size / 1e6:.0f} MB."
        )


if __name__ == "__main__":
    data_directory = Path(sys.argv[1])
    print_header("task", "subjects", "identified", "rebuilt from its signature", "from another's")
    for task in TASKS:
        loan = extract_signatures(cohort := load_task_cohort(task, data_directory))
        share, subjects = measure_identification_rate(loan)
        print_row(
            task,
            subjects,
            f"{share:.0%}",
            *(f"{score:.2f}" for score in measure_reconstruction(cohort, loan)),
        )
    print_pack_size(data_directory)
