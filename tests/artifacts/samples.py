"""Small stores and datasets of simulated signals."""

import json
from dataclasses import replace

import numpy as np

from synth.artifacts.format.dataset import write_dataset
from synth.artifacts.format.store import write_store
from synth.cohort.types import Note, Provenance
from synth.core.arrays import NO_DONOR, Batch, Modes, pad_signals
from synth.core.hashing import make_id
from tests.builders import make_tone_cohort

SETTINGS = {"cohort": {"name": "tones", "rate": 50.0}, "decompose": {"name": "memd", "directions": 8}}


def make_cohort(*, per_class=3, lengths=(20, 30), seed=0):
    cohort = make_tone_cohort(per_class=per_class, lengths=lengths, seed=seed)
    recordings = tuple(
        replace(recording, covariates={"age": 50.0 + index, "hand": "left"}, acquisition={"step": 0.02})
        for index, recording in enumerate(cohort.recordings)
    )
    return replace(
        cohort,
        recordings=recordings,
        traits=replace(
            cohort.traits, credit="Invented tones", licence="CC0", positive="fast", simulated=True
        ),
        settings=SETTINGS["cohort"],
        notes=(Note("repaired", "fast0", "fast0", "filled a gap"),),
    )


def make_random_modes(cohort, counts=(2, 0, 3)):
    """Return random modes and a residue that sum to each recording."""
    rng, modes = np.random.default_rng(0), []
    for index, recording in enumerate(cohort.recordings):
        imf = rng.standard_normal((counts[index % len(counts)], *recording.values.shape), np.float32)
        modes.append(Modes(imf, recording.values - imf.sum(0), np.arange(len(imf)) == 1))
    return modes


def make_provenance(prefix, cohort, *, settings=SETTINGS, **options):
    return Provenance(
        make_id(prefix, cohort.content_hash, settings),
        settings,
        source_subjects=cohort.subjects,
        source_fingerprints=tuple(sorted({recording.fingerprint for recording in cohort.recordings})),
        **options,
    )


def make_store(directory, cohort=None, *, counts=(2, 0, 3), **options):
    cohort = cohort or make_cohort()
    write_store(
        directory, cohort, make_random_modes(cohort, counts), make_provenance("imf", cohort, **options)
    )
    return directory


def make_noisy_batches(cohort, per_class, seed=0):
    """Yield noisy copies of each class's first two recordings, with an unused second slot."""
    for label in cohort.labels if per_class else ():
        members = [index for index, recording in enumerate(cohort.recordings) if recording.label == label][:2]
        donor_indices = np.resize(members, per_class)
        rng = np.random.default_rng(seed)
        originals = [cohort.recordings[index] for index in donor_indices]
        signals = [recording.values + rng.standard_normal(recording.values.shape) for recording in originals]
        lengths, rates = (
            np.array([recording.length for recording in originals]),
            np.array([recording.rate for recording in originals]),
        )
        yield Batch(
            label,
            pad_signals(signals),
            lengths,
            rates,
            np.column_stack([donor_indices, np.full(per_class, NO_DONOR)]),
        )


def make_dataset(directory, cohort=None, **options):
    build_dataset(directory, cohort, **options)
    return directory


def build_dataset(
    directory, cohort=None, *, per_class=4, seed=0, batches=None, external_donors=(), **options
):
    cohort = cohort or make_cohort()
    settings = SETTINGS | {"recipe": {"name": "jitter", "per_class": per_class}, "seed": seed}
    return write_dataset(
        directory,
        make_noisy_batches(cohort, per_class, seed) if batches is None else batches,
        traits=cohort.traits,
        donors=[(recording.id, recording.subject) for recording in cohort.recordings],
        external_donors=external_donors,
        notes=cohort.notes,
        sample_count=per_class * len(cohort.labels),
        slot_count=2,
        max_length=max(recording.length for recording in cohort.recordings),
        build_provenance=lambda donors: make_provenance(
            "syn", cohort.select_recordings(sorted(donors)), settings=settings, **options
        ),
    )


def make_row_cohort():
    cohort = make_cohort()
    recordings = tuple(
        replace(recording, values=recording.values[:, :1], rate=0.0) for recording in cohort.recordings
    )
    return replace(cohort, recordings=recordings, traits=replace(cohort.traits, kind="rows"))


def assert_same_as_plain(opened, plain):
    """Compare a Dataset of imfsynth with one of `xarray.open_zarr`, whose nested attributes are JSON text."""
    decoded = {
        name: json.loads(value) if isinstance(opened.attrs[name], list | dict) else value
        for name, value in plain.attrs.items()
    }
    assert opened.attrs == decoded and opened.drop_attrs(deep=False).identical(plain.drop_attrs(deep=False))


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in sorted(directory.rglob("*"))
        if path.is_file()
    }


def write_random_walks(root, *, transform=lambda values: values, digits=5):
    """Six subjects of a random walk, the input of the format fixtures. Never change its values."""
    for index in range(6):
        steps = np.random.RandomState(index).standard_normal((300, 2))  # the stream that numpy freezes
        path = root / ("calm", "shaky")[index % 2] / f"w{index}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        values = transform(steps.cumsum(0) + 3 * (index % 2) * steps)
        np.savetxt(path, values, f"%.{digits}f", ",", header="x,y", comments="")


def make_task_arrays():
    """Eight subjects with two tasks each, the input of the `folds-tasks` fixture. Never change its values."""
    subject_indices = np.repeat(np.arange(8), 2)
    steps = np.random.RandomState(8).standard_normal((16, 2, 150))
    signals = steps.cumsum(-1) + 3 * (subject_indices % 2)[:, None, None] * steps
    labels = np.where(subject_indices % 2, "shaky", "calm")
    return signals, labels, [f"t{index}" for index in subject_indices], np.tile(["rest", "walk"], 8)


def make_torch_module():
    """The architecture of the `module` fixture. Never change it."""
    from torch import nn

    return nn.Sequential(
        nn.Conv1d(2, 4, 5), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(4, 2)
    )
