import json
from dataclasses import replace
from unittest.mock import MagicMock

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

import synth
from synth.artifacts.format.opening import open_artifact
from synth.quality import report
from synth.quality.attacks import Attack, run_attacks
from synth.quality.inputs import ReportInputs
from synth.quality.measures import Measure
from synth.quality.roc import Estimate, estimate_auc, estimate_true_positive_rate
from synth.quality.utility import measure_utility
from synth.quality.verdict import assess_attacks
from synth.recipes.private import ledger
from tests.privacy.cohorts import PRIVATE, RATE, make_arrays, make_cohort


def build_inputs(split, recipe, **options):
    return ReportInputs.from_split(split, open_artifact(synth.make(split, recipe=recipe, **options)))


def test_estimates_match_scikit_learn_and_their_intervals_cover():
    rng, labels, covered = np.random.default_rng(0), np.arange(70) < 30, []
    for _ in range(60):
        scores = (rng.normal(size=70) + labels).round(2)
        auc, rate = (
            estimate(scores[labels], scores[~labels])
            for estimate in (estimate_auc, estimate_true_positive_rate)
        )
        covered.append(
            [auc.low <= 0.760 <= auc.high, rate.low <= 0.260 <= rate.high]
        )  # Φ(1/√2), Φ(1 − 1.645)
    false_rates, true_rates, _ = roc_curve(labels, scores, drop_intermediate=False)
    assert auc.value == pytest.approx(roc_auc_score(labels, scores))
    assert rate.value == true_rates[false_rates <= 0.05].max()
    assert np.mean(covered, 0).min() >= 0.88
    assert estimate_auc(np.ones(5), np.zeros(5)).low < 0.9


@pytest.mark.parametrize(
    ("recipe", "how"), [("duplicate", "fraction"), ("surrogate", "fraction"), ("duplicate", "all")]
)
def test_attacks_find_donors_with_or_without_held_out_subjects(recipe, how):
    attacks = run_attacks(build_inputs(synth.split(make_cohort(40), how), recipe, per_class=8))
    assert [attack.name.split(" by ")[1] for attack in attacks] == [
        "waveform",
        "nearest neighbour",
        "trained classifier",
    ]
    assert (attacks[0].auc.value > 0.95) == (recipe == "duplicate")  # a surrogate keeps only the spectrum
    assert min(attacks[1].auc.low, attacks[2].auc.low) > 0.65 and not assess_attacks(attacks)[0]


def test_attacks_are_at_chance_on_samples_of_other_people():
    inputs = build_inputs(synth.split(make_cohort(200)), "duplicate", per_class=50)
    strangers = make_arrays(100, seed=1)[0]
    inputs.samples = [
        replace(sample, values=values) for sample, values in zip(inputs.samples, strangers, strict=True)
    ]
    attacks = run_attacks(inputs)
    assert max(attack.auc.value for attack in attacks) < 0.6 and assess_attacks(attacks)[0]


def test_released_covariate_of_members_is_inferred():
    ages = np.random.default_rng(0).uniform(20, 80, 120)
    inputs = build_inputs(synth.split(make_cohort(120, covariates={"age": ages})), "duplicate", per_class=90)
    hidden = run_attacks(inputs)[-1]
    donors = inputs.training.recordings
    inputs.samples = [
        replace(sample, covariates=donors[sample.donors[0]].covariates) for sample in inputs.samples
    ]
    leaked = run_attacks(inputs)[-1]
    assert hidden.name == "Inference of age" and hidden.auc.high < 0.85
    assert leaked.auc.value == 1 and leaked.reference_auc < 0.7


@pytest.mark.parametrize(
    ("name", "auc", "rate", "reference", "is_good"),
    [
        ("Membership by x", (0.6, 0.5, 0.7), (0.1, 0, 0.2), 0.5, True),
        ("Membership by x", (0.7, 0.6, 0.8), (0.1, 0, 0.2), 0.5, False),
        ("Membership by x", (0.6, 0.5, 0.7), (0.3, 0.2, 0.4), 0.5, False),
        ("Membership by x", (0.6, 0.3, 0.9), (0.1, 0, 0.2), 0.5, False),
        ("Inference of x", (0.9, 0.8, 1), (0.6, 0.5, 0.7), 0.9, True),
        ("Inference of x", (0.9, 0.8, 1), (0.6, 0.5, 0.7), 0.6, False),
    ],
)
def test_verdict_follows_the_strongest_attack(name, auc, rate, reference, is_good):
    weak = Attack("Membership by y", Estimate(0.5, 0.4, 0.6), Estimate(0, 0, 0.1), (50, 50))
    assert (
        assess_attacks([weak, Attack(name, Estimate(*auc), Estimate(*rate), (50, 50), reference)])[0]
        == is_good
    )


def test_utility_is_measured_on_real_subjects():
    inputs = build_inputs(synth.split(make_cohort(40)), "duplicate", per_class=10)
    [faithful] = measure_utility(inputs)
    swapped = {"control": "patient", "patient": "control"}
    inputs.samples = [replace(sample, label=swapped[sample.label]) for sample in inputs.samples]
    [mislabelled] = measure_utility(inputs)
    assert faithful.synthetic == faithful.reference == mislabelled.reference > 0.85
    assert mislabelled.synthetic == pytest.approx(1 - faithful.synthetic)
    X, y, subjects = make_arrays(40)
    cohort = synth.Cohort.from_arrays(X, target=3.0 * (y == "patient"), subjects=subjects, rate=RATE)
    [r2] = measure_utility(build_inputs(synth.split(cohort), "duplicate", per_class="1x"))
    assert r2.synthetic == pytest.approx(r2.reference) and r2.reference > 0.3


def test_shareable_forms_have_no_recording_or_id_and_spend_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "render_png", lambda figure: b"")
    monkeypatch.setattr(report, "plots", MagicMock())
    monkeypatch.setattr(report, "measure_fidelity", lambda inputs: [Measure("Out of range", 0, 0, "", "")])
    cohort = make_cohort(name="ward of person0x003")
    result = synth.report(cohort, synth.make(cohort, recipe=PRIVATE, per_class=10))
    for name in ("page.shareable.html", "page.json") * 2:
        text = result.save(tmp_path / name).read_text()
        assert "Membership by waveform" in text and "person0x" not in text and "<img" not in text
    contents = json.loads(text)
    assert contents["guarantee"] == {"epsilon": 8, "delta": 1e-5, "unit": "subject"}
    assert [row["auc"] for row in contents["attacks"]] == result.attacks["auc"].tolist()
    assert len(ledger.read_entries()) == 1
    (tmp_path / "page.json").write_text(text.replace("private", "edited"))
    with pytest.raises(synth.InputError, match="was edited since"):
        result.save(tmp_path / "page.json")
