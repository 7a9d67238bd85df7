import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import synth
from synth.cohort.types import Note
from synth.recipes.private import ledger, recipe
from synth.recipes.private.curator import compute_epsilon, compute_rho
from tests.artifacts.samples import read_files
from tests.privacy.cohorts import NEAR_EXACT, PRIVATE, RATE, make_arrays, make_cohort

pytestmark = pytest.mark.filterwarnings("ignore:.*too small for a useful result")


def make_signals(cohort, recipe=PRIVATE, **options):
    return synth.make(cohort, recipe=recipe, **{"per_class": 8, **options})["signal"].values


def test_release_depends_on_the_cohort_only_through_the_statistics(monkeypatch):
    def make_tasks(count):
        return {"task": np.resize(["rest", "rest", "walk", "walk"], count), "age": np.arange(count)}

    first, answers = make_cohort(covariates=make_tasks(80)), []
    X, y, subjects = make_arrays(13, seed=1, length=90)
    signals = [1e4 * values[:, : 40 + 3 * index] for index, values in enumerate(X)]
    second = synth.Cohort.from_arrays(signals, y, subjects=subjects, rate=RATE, covariates=make_tasks(13))
    second = replace(second, notes=(Note("repaired", subjects[0], "file", "a gap"),))
    compute_statistics = recipe.compute_statistics

    def replay_statistics(*arguments):
        answers.append(answers[0] if answers else compute_statistics(*arguments))
        return answers[0]

    monkeypatch.setattr(recipe, "compute_statistics", replay_statistics)
    for per_class in ("auto", "2x"):
        for name, cohort in {"first": first, "second": synth.split(second)}.items():
            synth.release_dataset(synth.make(cohort, recipe=PRIVATE, per_class=per_class), out=name)
        assert read_files(Path("first")) == read_files(Path("second"))
    assert len(answers) == 2


def test_noise_does_not_come_from_the_seed(monkeypatch):
    first = make_signals(make_cohort())
    monkeypatch.setenv("IMFSYNTH_LEDGER", "another project")
    assert not np.allclose(make_signals(make_cohort()), first, atol=1e-3)


def test_reruns_spend_nothing_more(private_cache):
    cohort = make_cohort()
    first = make_signals(cohort, cache=True)
    shutil.rmtree(private_cache)
    np.testing.assert_array_equal(make_signals(cohort, per_class=20, workers=2)[:8], first[:8])
    assert not np.array_equal(make_signals(cohort, seed=1), first)
    synth.fit_recipe(cohort, recipe=PRIVATE, per_class=8, out="fitted")
    np.testing.assert_array_equal(synth.make(synth.load_recipe("fitted"))["signal"], first)
    X, y, subjects = cohort.to_arrays()
    augmented, _ = synth.augment(X, y, subjects=subjects, rate=RATE, recipe=PRIVATE, per_class=8)
    np.testing.assert_allclose(augmented, first)
    assert synth.read_ledger()["total_epsilon"].tolist() == [pytest.approx(8)]


@pytest.mark.parametrize("lost", ["local/*", "*.json"], ids=["clone", "older commit"])
def test_either_copy_of_the_ledger_suffices(lost):
    first = make_signals(make_cohort())
    [committed] = ledger.get_ledger_directory().glob("*.json")
    assert make_cohort().recordings[0].fingerprint not in committed.read_text()
    for path in ledger.get_ledger_directory().glob(lost):
        path.unlink()
    np.testing.assert_array_equal(make_signals(make_cohort()), first)
    assert len(synth.read_ledger()) == 1


def test_ledger_adds_up_each_cohort_across_a_withdrawal(run_cli):
    cohort = make_cohort(20)
    make_signals(cohort)
    make_signals(make_cohort(20, seed=1))
    make_signals(cohort.select_recordings(range(1, 20)))
    make_signals(make_cohort(20, name="renamed", window=1), PRIVATE | {"epsilon": 1})
    rhos = [compute_rho(epsilon, 1e-5) for epsilon in (8, 8, 1)]
    expected = [8, 8, compute_epsilon(rhos[:2], 1e-5), compute_epsilon(rhos, 1e-5)]
    assert sorted(synth.read_ledger()["total_epsilon"]) == pytest.approx(expected)
    assert "3 private fit(s), in all epsilon=12.2" in run_cli("ledger")


def test_no_samples_without_a_readable_and_writable_ledger(monkeypatch):
    make_signals(make_cohort(8))
    next(ledger.get_ledger_directory().glob("local/*.json")).write_text("{")
    with pytest.raises(synth.InputError, match="is damaged"):
        make_signals(make_cohort(8))
    Path("file").touch()
    monkeypatch.setenv("IMFSYNTH_LEDGER", "file/ledger")
    with pytest.raises(synth.InputError, match="cannot be written"):
        make_signals(make_cohort(8))


@pytest.mark.parametrize("scales", [(1, 1), (1e-12, 1e-12), (1e6, 1e-3)], ids=str)
def test_samples_have_the_scale_level_and_class_difference_in_any_unit(scales):
    (X, y, subjects), scales = make_arrays(200), np.array(scales)[:, None]
    cohort = synth.Cohort.from_arrays(X * scales, y, subjects=subjects, rate=RATE)
    samples = make_signals(cohort, PRIVATE | {"epsilon": 50}, per_class=100) / scales
    for synthetic, real in zip(np.split(samples, 2), (X[::2], X[1::2]), strict=True):
        np.testing.assert_allclose(np.median(synthetic.std(2), 0), np.median(real.std(2), 0), rtol=0.3)
        np.testing.assert_allclose(np.median(synthetic.mean(2), 0), [0, 5], atol=1)
    control, patient = (np.abs(np.fft.rfft(half[:, 0])).mean(0)[1:] for half in np.split(samples, 2))
    assert np.fft.rfftfreq(64, 1 / RATE)[1:][np.argmax(patient / control)] == pytest.approx(10, abs=1.6)


def test_tasks_bounds_and_evoked_responses_survive():
    X, y, subjects = make_arrays()
    tasks = np.resize(["rest", "rest", "cue", "cue"], 80)
    X[tasks == "cue", 1] += 8 * np.exp(-(((np.arange(64) - 40) / 4) ** 2))
    options = {"covariates": {"task": tasks}, "channels": ["a", "b"], "bounds": {"b": [0, 20]}}
    cohort = synth.Cohort.from_arrays(X, y, subjects=subjects, rate=RATE, time_locked=True, **options)
    data = synth.make(cohort, recipe=NEAR_EXACT, per_class=60)
    means = data["signal"].sel(channel="b").groupby("task").mean()
    assert np.argmax(means.sel(task="cue").values) == pytest.approx(40, abs=2)
    assert np.ptp(means.sel(task="cue").values) > 2 * np.ptp(means.sel(task="rest").values)
    assert data["signal"].sel(channel="b").min() >= 0 and (data["donor"] == "").all()


def test_numeric_target_needs_public_edges():
    X, y, subjects = make_arrays()
    cohort = synth.Cohort.from_arrays(
        X, target=np.where(y == "patient", 70.0, 20.0), subjects=subjects, rate=RATE
    )
    with pytest.raises(synth.InputError, match=r"Set recipe\.target_edges"):
        make_signals(cohort)
    data = synth.make(cohort, recipe=NEAR_EXACT, target_edges=[0, 50, 100], per_class=40)
    assert np.corrcoef(data["target"], np.log(data["signal"].values[:, 0].std(1)))[0, 1] > 0.4


def test_small_cohort_is_flagged_and_stays_finite():
    assert not synth.make(make_cohort(120), recipe=PRIVATE, per_class=2).attrs["marks"]
    for seed in range(6):
        with pytest.warns(UserWarning, match="too small for a useful result"):
            data = synth.make(make_cohort(4, seed=seed), recipe=PRIVATE, length=64, per_class=2)
        assert "too small" in data.attrs["marks"]["recipe_1"] and np.isfinite(data["signal"]).all()


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ("private", {}, "recipe.epsilon is missing"),
        (PRIVATE | {"epsilon": 0}, {}, "recipe.epsilon=0 is not allowed"),
        (PRIVATE | {"delta": 0.5}, {}, "recipe.delta=0.5 is not allowed"),
        (PRIVATE | {"target_edges": [0, 1, 2]}, {}, "applies to a numeric target"),
        (PRIVATE, {"balance": "smallest"}, "cannot follow cohort.balance"),
        ({"name": "mix", "recipes": [PRIVATE, "jitter"]}, {}, "voids its guarantee"),
    ],
)
def test_unsound_settings_are_refused_before_any_budget_is_spent(settings, options, message):
    with pytest.raises(synth.InputError, match=message):
        make_signals(make_cohort(8, **options), settings)
    assert synth.read_ledger().empty
