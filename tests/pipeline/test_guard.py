"""The leak guard finds altered copies, and assumes the worst about samples that it cannot trace."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import resample_poly
from scipy.spatial.transform import Rotation

import synth
import train
from synth.core.arrays import NO_DONOR
from synth.errors import InputError
from synth.pipeline.execution import ExecutionContext
from synth.pipeline.overlap import check_no_overlap
from synth.pipeline.samples import open_dataset_checked, open_samples
from synth.pipeline.synthesis import build_provenance
from synth.recipes.base import Batch, Recipe, SampleGenerator
from train.models.base import TrainingSet
from train.models.classical.selection import build_feature_table

SUBJECT_COUNT = 16
CHANGES = {
    "resampled": lambda X: (resample_poly(X, 4, 5, axis=2), 80),
    "decimated": lambda X: (X[..., ::2], 50),
    "trimmed": lambda X: (X[..., 37:-61], 100),
    "rounded": lambda X: (X.round(1), 100),
    "all at once": lambda X: ((9.81 * resample_poly(X[..., 45:], 1, 2, axis=2)).round(1), 50),
}


def make_noise(seed):
    return np.random.default_rng(seed).standard_normal((SUBJECT_COUNT, 2, 600))


def make_cohort(X, rate=100, prefix="s"):
    subjects = [f"{prefix}{index:02}" for index in range(len(X))]
    return synth.Cohort.from_arrays(X, ["a", "b"] * (len(X) // 2), subjects=subjects, rate=rate)


@pytest.fixture
def split():
    return synth.split(make_cohort(make_noise(0)))


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("signatures", [False, True])
def test_lender_with_altered_copies_is_rejected(split, tmp_path, change, signatures):
    def borrow_from(seed):
        lender = make_cohort(*CHANGES[change](make_noise(seed)), prefix="t")
        store = synth.decompose_cohort(lender, method="dct")
        pack = synth.pack(store, out=tmp_path / f"{seed}.zip", signatures=signatures)
        return synth.make(split, borrow=pack, decompose="dct", per_class=2)

    with pytest.raises(InputError, match="held-out subjects"):
        borrow_from(0)
    assert borrow_from(1).sizes["sample"] == 4


@pytest.mark.parametrize("change", ["resampled", "decimated"])
@pytest.mark.parametrize(("seed", "message"), [(0, "held-out subjects"), (1, "not at the cohort's rate")])
def test_dataset_of_resampled_copies_is_detected(split, change, seed, message):
    source = make_cohort(*CHANGES[change](make_noise(seed)), prefix="t")
    data = synth.make(synth.split(source, "all"), recipe="jitter", per_class=8)
    with pytest.raises(InputError, match=message):
        train.fit(split, data, model="spectrum")


class Anonymous(Recipe):
    """Copies of the recordings, without donors."""

    declares_nothing_fitted: bool = False

    def fit(self, data, counts, seed):
        generator = AnonymousGenerator(data)
        if self.declares_nothing_fitted:
            generator.fitted_indices = ()
        return generator


class AnonymousGenerator(SampleGenerator):
    def __init__(self, data):
        self.data = data

    def generate(self, request, out):
        members = self.data.members[request.stratum]
        rows = members[request.indices % len(members)]
        out[:] = list(map(self.data.signals.get_signal, rows))
        donors = np.full((len(out), 1), NO_DONOR)
        return Batch(request.stratum, out, self.data.signals.lengths[rows], self.data.rates[rows], donors)


@pytest.mark.parametrize("declares_nothing_fitted", [False, True])
def test_recipe_without_donors_depends_on_all_recordings(split, declares_nothing_fitted):
    recipe = Anonymous(per_class=8, declares_nothing_fitted=declares_nothing_fitted)
    data = synth.make(synth.split(split.cohort, "all"), recipe=recipe)
    with pytest.raises(InputError, match="held-out subjects"):
        train.fit(split, data, model="spectrum")


def test_dataset_without_recorded_sources_serves_only_its_own_split(split, monkeypatch):
    def omit_sources(fitted, donor_indices):
        return replace(build_provenance(fitted, donor_indices), source_subjects=(), source_fingerprints=())

    monkeypatch.setattr("synth.pipeline.synthesis.build_provenance", omit_sources)
    data = synth.make(split, recipe=Anonymous(per_class=8))
    train.fit(split, data, model="spectrum")
    with pytest.raises(InputError, match="does not record its source recordings"):
        train.fit(synth.split(split.cohort, seed=1), data, model="spectrum")


@pytest.mark.parametrize("recipe", ["virtual", {"name": "cgan", "steps": 2, "points": 64}], ids=str)
def test_only_training_subjects_affect_samples(split, recipe):
    def generate_values(altered_subject):
        X = make_noise(0)
        if altered_subject:
            X[int(altered_subject[1:])] = 3 * make_noise(1)[0]
        altered = synth.split(make_cohort(X))
        assert altered.held_out.subjects == split.held_out.subjects
        return synth.make(altered, recipe=recipe, decompose="dct", per_class=2)["signal"].values

    expected = generate_values(None)
    assert np.array_equal(generate_values(split.held_out.subjects[0]), expected)
    assert not np.array_equal(generate_values(split.training.subjects[0]), expected)


def get_synthetic_fold_mask(split, dataset):
    samples = open_samples(open_dataset_checked(dataset), split.training, None, "written", ExecutionContext())
    data = TrainingSet(split.training, samples.batches)
    table = build_feature_table(data, lambda signals, _: np.array(signals)[:, 0], 100, 3, seed=0)
    return table.fold_mask[~table.is_real]


def test_own_pack_has_the_inner_folds_of_its_dataset(split, tmp_path):
    data = synth.make(split, recipe="jitter", per_class=12)
    expected = get_synthetic_fold_mask(split, data)
    assert (expected.sum(1) == 1).all()
    assert np.array_equal(
        get_synthetic_fold_mask(split, synth.pack(data, out=tmp_path / "own.zip")), expected
    )


def test_untraced_samples_are_in_no_inner_training_set(split, tmp_path):
    assert get_synthetic_fold_mask(split, synth.make(split, recipe=Anonymous(per_class=6))).all()
    data = synth.make(split, recipe="jitter", per_class=6)
    assert get_synthetic_fold_mask(
        split, synth.pack(data, out=tmp_path / "a.zip", key=tmp_path / "key")
    ).all()


def test_samples_of_other_subjects_are_in_every_inner_training_set(split):
    other = synth.split(make_cohort(make_noise(1), prefix="t"), "all")
    assert not get_synthetic_fold_mask(split, synth.make(other, recipe=Anonymous(per_class=6))).any()


@pytest.mark.parametrize("kind", ["axes", "ring"])
def test_lender_with_repositioned_copies_is_rejected(kind):
    def make_sensor_cohort(X, prefix):
        subjects, sensors = [f"{prefix}{n}" for n in range(len(X))], {"s": {"channels": "*", "kind": kind}}
        return synth.Cohort.from_arrays(X, ["a", "b"] * 4, subjects=subjects, rate=100, sensors=sensors)

    own, other = np.random.default_rng(0).standard_normal((2, 8, 3, 400))
    matrix = Rotation.from_rotvec([1, 0.5, 2]).as_matrix() if kind == "axes" else np.eye(3)[[1, 2, 0]]
    options = {"split": synth.split(make_sensor_cohort(own, "s")), "decompose": "dct", "per_class": 2}
    with pytest.raises(InputError, match="held-out subjects"):
        synth.make(borrow=make_sensor_cohort(2 * matrix @ own, "t"), **options)
    assert synth.make(borrow=make_sensor_cohort(other, "t"), **options).sizes["sample"] == 4


@pytest.mark.parametrize("key", ["borrow", "data"])
def test_equal_ids_count_only_at_the_same_site(split, key):
    def fit_with(cohort, local=split):
        source = cohort if key == "borrow" else synth.make(cohort, recipe="jitter", per_class=8)
        options = {"decompose": "dct", "per_class": 2} if key == "borrow" else {}
        return train.fit(local, model="spectrum", **{key: source}, **options)

    run = fit_with(make_cohort(make_noise(1)))
    assert "shared_ids" in run.model.card.marks
    assert set(run.score(split.cohort)["seen"]) == set(split.training.subjects)
    X, index = make_noise(1), int(split.training.subjects[0][1:])
    X[index] = make_noise(0)[index]
    with pytest.raises(InputError, match="held-out subjects"):
        fit_with(make_cohort(X))
    first, second = (
        replace(
            cohort,
            traits=replace(cohort.traits, name="study"),
            settings={"name": "study", "where": {"session": [name]}},
        )
        for name, cohort in {"1": split.cohort, "2": make_cohort(make_noise(1))}.items()
    )
    with pytest.raises(InputError, match="held-out subjects"):
        fit_with(second, synth.split(first))


@pytest.mark.parametrize(("key", "rate"), [("data", 100), ("pretrained", None)])
def test_resampled_copy_is_found_if_only_timestamps_state_its_rate(split, tmp_path, key, rate):
    for index, values in enumerate(resample_poly(make_noise(0), 4, 5, axis=2)):
        table = np.c_[np.arange(values.shape[1]) / 80, values.T]
        np.savetxt(
            tmp_path / f"{'ab'[index % 2]}_t{index}.csv", table, "%.5f", ",", header="t,x,y", comments=""
        )
    keys = {
        "root": str(tmp_path),
        "files": "{label}_{subject}.csv",
        "time": "t",
        "time_unit": "s",
        "rate": rate,
    }
    source = synth.load_cohort(keys)
    with pytest.raises(InputError, match="held-out subjects"):
        if key == "data":
            train.fit(split, synth.make(source, recipe="jitter", per_class=8), model="spectrum")
        else:
            saved = train.load(train.fit(source, model="spectrum").save(tmp_path / "run")).model
            check_no_overlap(split, saved.lineage, "model.pretrained", "")


def test_cached_cohort_keeps_its_resampled_copies(tmp_path, monkeypatch):
    [original, other, *_] = make_noise(0)
    signals = {"a": (original, 100), "b": (resample_poly(original, 4, 5, axis=1), 80), "c": (other, 100)}
    for subject, (values, rate) in signals.items():
        table = np.c_[np.arange(values.shape[1]) / rate, values.T]
        np.savetxt(tmp_path / f"x_{subject}.csv", table, "%.5f", ",", header="t,x,y", comments="")
    keys = {
        "root": str(tmp_path),
        "files": "{label}_{subject}.csv",
        "time": "t",
        "time_unit": "s",
        "rate": 80,
    }
    cohort = synth.load_cohort(keys, cache=True)
    monkeypatch.setattr("synth.cohort.duplicates.waveforms.find_matches", lambda *_: pytest.fail("searched"))
    first, second, third = map(cohort.canonical_fingerprints.get, cohort.get_column("fingerprint"))
    assert first == second != third
