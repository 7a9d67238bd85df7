"""The report's verdict on realism, bounds and copying."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from synth.quality.attacks import Attack
from synth.quality.measures import Measure
from synth.quality.roc import FALSE_POSITIVE_RATE

MAX_AUC = 0.8
MAX_CLOSE_FRACTION = 0.5
MAX_ATTACK_AUC, MAX_PLAUSIBLE_ATTACK_AUC = 0.65, 0.8  # of the estimate, and of its upper limit
MAX_TRUE_POSITIVE_RATE = 2 * FALSE_POSITIVE_RATE  # of the lower limit


class Finding(NamedTuple):
    topic: str
    is_good: bool
    sentence: str


def assess_dataset(measures: Iterable[Measure], attacks: Sequence[Attack]) -> list[Finding]:
    by_name = {measure.name: measure for measure in measures if math.isfinite(measure.synthetic)}
    return [
        Finding("Realism", *_assess_realism(by_name)),
        Finding("Bounds", *_assess_bounds(by_name)),
        Finding("Copying", *_assess_copying(by_name, attacks)),
    ]


def assess_attacks(attacks: Sequence[Attack]) -> tuple[bool, str]:
    """Follow the strongest attack. A covariate counts only as far as membership helps to infer it."""
    if not attacks:
        return False, "There are too few subjects to run the attacks."
    leaks = [
        attack
        for attack in attacks
        if (
            attack.auc.value > MAX_ATTACK_AUC
            and (attack.is_membership or attack.auc.low > attack.reference_auc)
        )
        or (attack.is_membership and attack.true_positive_rate.low > MAX_TRUE_POSITIVE_RATE)
    ]
    candidates = leaks or [attack for attack in attacks if attack.is_membership]
    strongest = max(candidates, key=lambda attack: attack.auc.value)
    result = (
        f"The strongest attack, {strongest.name[0].lower()}{strongest.name[1:]}, has an AUC of "
        f"{strongest.auc:.2f}, and a true-positive rate of {strongest.true_positive_rate:.0%} at "
        f"{FALSE_POSITIVE_RATE:.0%} false positives."
    )
    if leaks:
        verb = "disclose" if strongest.auc.low > strongest.reference_auc else "may disclose"
        return False, f"{result} The samples {verb} something about their subjects."
    if strongest.auc.high > MAX_PLAUSIBLE_ATTACK_AUC:
        return False, f"{result} There are too few subjects to rule out a leak."
    return True, f"{result} A failed attack is no guarantee."


def _assess_copying(by_name: dict[str, Measure], attacks: Sequence[Attack]) -> tuple[bool, str]:
    is_good, sentence = assess_attacks(attacks)
    if copy_rate := by_name["Exact copies"].synthetic:
        return False, f"{copy_rate:.0%} of the samples are exact copies of real recordings. {sentence}"
    views = [measure for name, measure in by_name.items() if name.startswith("Very close")]
    worst = max(views, key=lambda measure: measure.synthetic, default=None)
    if worst and worst.synthetic > MAX_CLOSE_FRACTION:
        return False, (
            f"{sentence} {worst.synthetic:.0%} of the samples are very close to a training recording "
            f"{worst.name.partition(', ')[2]}, against {worst.reference:.0%} of other real people."
        )
    return is_good, f"No sample is an exact copy. {sentence}"


def _assess_realism(by_name: dict[str, Measure]) -> tuple[bool, str]:
    spectra, spiral, mmd = map(by_name.get, ("Spectral distance, dB", "Spiral error", "Squared MMD"))
    if spiral and spiral.synthetic > 2 * spiral.reference:
        return False, "The samples are much less like spirals than the real drawings are."
    if spectra and spectra.synthetic > max(1.5 * spectra.reference, 1):
        return False, "Their spectra differ from the real ones more than real people's do."
    if not (auc := by_name.get("Classifier's AUC")) or not mmd:
        return False, "There are too few recordings to tell."
    if mmd.synthetic > max(mmd.reference, 0) + 0.1:
        return False, "As a group, the samples differ from the real recordings."
    prefix = "As a group, the samples resemble the real recordings"
    if auc.synthetic > max(MAX_AUC, auc.reference):
        return False, f"{prefix}, but a classifier tells them apart (AUC {auc.synthetic:.2f})."
    return True, f"{prefix}, and a classifier often confuses them (AUC {auc.synthetic:.2f})."


def _assess_bounds(by_name: dict[str, Measure]) -> tuple[bool, str]:
    if not (out_of_range := by_name["Out of range"]).synthetic:
        return True, "No sample leaves the range that the real recordings allow."
    sentence = f"{out_of_range.synthetic:.0%} of the samples leave the range that the real recordings allow."
    if out_of_range.synthetic <= out_of_range.reference:
        return True, f"{sentence} Real people who were held out do so as often."
    return False, f"{sentence} Declare cohort.bounds, or use recipe=virtual."
