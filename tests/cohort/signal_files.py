"""Writers of small signal files whose first channel contains each sample's index."""

import gzip
import json

import edfio
import mne
import numpy as np

import synth

RATE, LENGTH = 100, 2000


def make_indexed_values(channel_count=2):
    values = np.random.default_rng(0).normal(0, 20, (channel_count, LENGTH))
    values[0] = np.arange(LENGTH)
    return values


def make_raw(annotations=(), *, names=("Cz", "Pz"), types="eeg", bads=()):
    info = mne.create_info(list(names), RATE, types)
    raw = mne.io.RawArray(1e-6 * make_indexed_values(len(names)), info, verbose="error")
    raw.info["bads"] = list(bads)
    return raw.set_annotations(mne.Annotations(*zip(*annotations, strict=True))) if annotations else raw


def save_raw(raw, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    (raw.save if path.suffix == ".fif" else raw.export)(path, verbose="error", overwrite=True)


def write_edf(path, annotations=(), *, names=("Cz", "Pz"), **header):
    path.parent.mkdir(parents=True, exist_ok=True)
    limits = {"physical_range": (-32768, 32767), "physical_dimension": "uV"}
    rows = zip(names, make_indexed_values(len(names)), strict=True) if names else ()
    signals = [edfio.EdfSignal(values, RATE, label=name, **limits) for name, values in rows]
    edfio.Edf(signals, annotations=[edfio.EdfAnnotation(*row) for row in annotations], **header).write(path)


def write_physio(path, values, **sidecar):
    path.parent.mkdir(parents=True, exist_ok=True)
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt") as file:
        np.savetxt(file, values.T, delimiter="\t", fmt="%.5f")
    sidecar_path = path.with_name(path.name.partition(".")[0] + ".json")
    sidecar_path.write_text(json.dumps({"SamplingFrequency": RATE, **sidecar}))


def load_directory(root, files=None, **keys):
    return synth.load_cohort({"root": str(root), **({"files": files} if files else {}), **keys})


def list_spans(cohort):
    """Return the label and the first and last sample index of each recording."""
    scale = 1e6 if cohort.traits.units[0] == "V" else 1
    indices = [np.rint(scale * recording.values[0]).astype(int) for recording in cohort.recordings]
    assert all((np.diff(row) == 1).all() for row in indices)
    return [(item.label, row[0], row[-1]) for item, row in zip(cohort.recordings, indices, strict=True)]
