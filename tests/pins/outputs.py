"""A small output of every built-in plug-in, from fixed inputs. Never change an input."""

from functools import cache, partial

import edfio
import numpy as np
import wfdb

from synth.cohort import loading
from synth.cohort.readers.base import READERS
from synth.cohort.settings import CohortSettings
from synth.cohort.splits import SPLITS
from synth.cohort.steps import STEPS, Segment
from synth.core.arrays import Modes
from synth.decomposition.align.registry import ALIGNERS
from synth.decomposition.registry import METHODS
from synth.features.base import FEATURES
from synth.recipes.base import RECIPES
from synth.recipes.engine import FittedRecipe
from synth.recipes.training_data import DonorPool
from tests.builders import make_tone_cohort
from tests.recipes.pools import collect_samples, fit_named_recipe, replace_recordings
from train.models.base import MODELS, FitOptions, TrainingSet

TIME = np.arange(200) / 50
SIGNAL = np.sin([9 * TIME, 31 * TIME]) + 0.3 * np.random.default_rng(0).standard_normal((2, 200))
NETWORK = {"epochs": 2, "batch_size": 6}
SETTINGS = {
    "recipe/private": {"epsilon": 100},
    "step/crop": {"start": 0.5, "seconds": 2},
    "step/filter": {"low": 0.5, "high": 10, "notch": 15},
    "step/resample": {"rate": 30},
    "step/stretch": {"points": 77},
    "step/window": {"seconds": 1.5, "hop": 1},
    "split/count": {"subjects": 2},
    "split/listed": {"test": ["p0", "p3"]},
    "split/session": {"test": "2"},
    "split/site": {"fold": 1},
    "split/within_subject": {"k": 2, "fold": 0},
    "method/ceemdan": {"trials": 4},
    "method/eemd": {"trials": 4},
    "method/iceemdan": {"trials": 4},
    "recipe/cgan": {"steps": 2},
    "recipe/flow": {"steps": 2},
    "recipe/chain": {"steps": ["scaling", "jitter"]},
    "recipe/mix": {"recipes": ["scaling", "jitter"]},
    "model/autoencoder": {"hidden": [12, 8], "epochs": 1, "elm_units": 20, "kernel": "medium_gaussian"},
    "model/bilstm": {**NETWORK, "hidden": [6], "dropout": 0},
    "model/ecg_cnn": {**NETWORK, "dropout": 0},
    "model/ensemble": {"epochs": 1, "networks": 1, "kernels": 84},
    "model/frame_bilstm": {**NETWORK, "hidden": [6], "dropout": 0},
    "model/lda": {"elm_units": 20, "kernel": "medium_gaussian"},
    "model/minirocket": {"kernels": 84},
    "model/transformer": {**NETWORK, "dropout": 0},
}


def _write_text(path, rows, header="", delimiter=","):
    np.savetxt(path, np.transpose(rows), "%.4f", delimiter, header=header, comments="")


def _write_edf(path):
    signals = [edfio.EdfSignal(row, 50, label=name) for row, name in zip(SIGNAL, "xy", strict=True)]
    edfio.Edf(signals).write(path)


def _write_wfdb(path):
    described = {"units": ["mV"] * 2, "sig_name": ["x", "y"], "fmt": ["16"] * 2}
    wfdb.wrsamp(path.stem, fs=50, p_signal=SIGNAL.T, write_dir=str(path.parent), **described)


def _write_fif(path):
    import mne

    mne.io.RawArray(SIGNAL, mne.create_info(["x", "y"], 50, "eeg"), verbose=False).save(path, verbose=False)


def _write_bids(path):
    _write_text(path, SIGNAL, delimiter="\t")
    path.with_suffix(".json").write_text('{"SamplingFrequency": 50, "Columns": ["x", "y"]}')


FILES = {
    "array": ("s.npy", {"source_rate": 50}, lambda path: np.save(path, SIGNAL)),
    "bids": ("task-rest_physio.tsv", {}, _write_bids),
    "binary": (
        "s.dat",
        {"source_rate": 50, "options": {"dtype": "<i2", "shape": [-1, 2], "scale": 0.01}},
        lambda path: (100 * SIGNAL.T).astype("<i2").tofile(path),
    ),
    "edf": ("s.edf", {}, _write_edf),
    "features": ("s.csv", {}, lambda path: _write_text(path, SIGNAL[:, :9], "u,v")),
    "mne": ("s_raw.fif", {}, _write_fif),
    "rr": ("s.csv", {"time_unit": "s"}, lambda path: _write_text(path, [0.8 + SIGNAL[0] / 20], "rr")),
    "svc": (
        "s.svc",
        {},
        lambda path: _write_text(path, [*SIGNAL, 1000 * TIME, *np.ones((4, 200))], "200", " "),
    ),
    "table": (
        "s.csv",
        {"time": "t", "time_unit": "s"},
        lambda path: _write_text(path, [TIME, *SIGNAL], "t,x,y"),
    ),
    "ucr": ("s.tsv", {}, lambda path: _write_text(path, np.vstack([[1, 2], SIGNAL.T]), delimiter="\t")),
    "wfdb": ("s.hea", {}, _write_wfdb),
}


def _load_file(directory, name, keys, write):
    (directory / "a").mkdir()
    write(directory / "a" / name)
    settings = CohortSettings.from_mapping({"root": str(directory), "files": f"{{label}}/{name}", **keys})
    return [part for item in loading.load_cohort(settings).recordings for part in (item.values, [item.rate])]


def _run_reader(reader, directory):
    name, keys, write = FILES[reader.name]
    return _load_file(directory, name, {"reader": reader.name, **keys}, write)


def _run_loader(directory):
    """Load a file with uneven timestamps, a missing value and a gap, which the loader repairs."""
    times = np.cumsum(np.random.default_rng(1).uniform(0.01, 0.03, 200)) + (np.arange(200) > 120)
    values = np.where(np.arange(200) == 50, np.nan, np.sin([9 * times, 31 * times]))
    keys = {"time": "t", "time_unit": "s", "rate": 25}
    return _load_file(directory, "s.csv", keys, lambda path: _write_text(path, [times, *values], "t,x,y"))


@cache
def _make_donor_pool():
    """Use fixed bands as modes, so that a change of decomposition does not affect the recipes' pins."""
    cohort = make_tone_cohort(per_class=4, lengths=(100, 120))

    def split_bands(values):
        spectrum, frequencies = np.fft.rfft(values), np.fft.rfftfreq(values.shape[1], 1 / 50)
        parts = [spectrum * ((frequencies > low) & (frequencies <= 2.5 * low)) for low in (10, 4, 1.6)]
        imf = np.fft.irfft(parts, values.shape[1])
        return Modes(imf, values - imf.sum(0), np.zeros(3, bool))

    return DonorPool(
        cohort, [split_bands(item.values) for item in cohort.recordings], [np.arange(3)] * len(cohort)
    )


def _run_splitter(splitter, _):
    def assign_metadata(index, _):
        return {
            "subject": f"p{index // 2}",
            "acquisition": {"split": ("train", "test")[index // 2 % 2]},
            "covariates": {"site": "ABC"[index // 2 % 3], "session": "12"[index % 2]},
        }

    split = splitter.split(replace_recordings(make_tone_cohort(), assign_metadata))
    return [split.train, split.test]


def _run_aligner(aligner):
    """Each recording omits a different one of four tones, so alignment by index is wrong."""
    tones = np.sin(2 * np.pi * np.array([17, 8, 4, 1])[:, None, None] * TIME) + 0.1 * SIGNAL[:1]
    modes = [Modes(np.delete(tones, n % 5, 0) if n % 5 < 4 else tones, 0 * tones[0], None) for n in range(10)]
    return aligner.fit(modes, [50.0] * 10)


def _run_model(model, _):
    unseen = make_tone_cohort(per_class=2, lengths=(64, 64), seed=1).recordings
    fitted = model.fit(TrainingSet(make_tone_cohort(lengths=(64, 64))), FitOptions())
    return [model.predict(fitted, [item.values for item in unseen], np.full(len(unseen), 50.0))]


def _run_recipe(recipe, _):
    if recipe.name == "private":  # its real noise has no seed
        data = recipe.simulate_training_data(_make_donor_pool().cohort, np.random.default_rng(0))
        return [batch.values[:3] for batch in FittedRecipe.from_training_data(recipe, data, 0).batches()]
    samples = collect_samples(
        fit_named_recipe(_make_donor_pool(), **{**recipe.dump_settings(), "per_class": 3})
    )
    return [[signal for _, signal, _ in samples], [donors for *_, donors in samples]]


PLUGIN_TYPES = {
    "reader": (READERS, _run_reader),
    "step": (STEPS, lambda step, _: [item.values for item in step.apply(Segment(SIGNAL, 50.0))]),
    "split": (SPLITS, _run_splitter),
    "method": (METHODS, lambda method, _: [method.decompose_recording(SIGNAL, ["mV", "g"]).imf]),
    "aligner": (ALIGNERS, lambda aligner, _: _run_aligner(aligner)),
    "features": (FEATURES, lambda step, _: [step.compute_rows([np.tile(SIGNAL, 3)], [200.0])]),
    "recipe": (RECIPES, _run_recipe),
    "model": (MODELS, _run_model),
}
NAMES = [
    "loading",
    *(
        f"{plugin_type}/{name}"
        for plugin_type, (registry, _) in PLUGIN_TYPES.items()
        for name in registry.built_in
    ),
]


def compute_pin(name, directory):
    """Return the plug-in's revision, and random projections of its output."""
    if name == "loading":
        revision, compute_output = loading.REVISION, _run_loader
    else:
        plugin_type, _, plugin_name = name.partition("/")
        registry, output = PLUGIN_TYPES[plugin_type]
        settings = (
            FILES[plugin_name][1].get("options", {}) if plugin_type == "reader" else SETTINGS.get(name, {})
        )
        plugin = registry.build_plugin({"name": plugin_name, **settings})
        revision, compute_output = plugin.revision, partial(output, plugin)
    values = np.concatenate([[], *(np.ravel(row) for part in compute_output(directory) for row in part)])
    weights = np.sin(np.arange(1, len(values) + 1) ** 2 * np.array([[1], [2**0.5], [3**0.5]]))
    summary = [np.sum(values**2), *(weights @ values)]
    scale = np.sqrt(summary[0]) or 1.0
    return {"revision": revision, "size": len(values), "values": [round(item / scale, 6) for item in summary]}
