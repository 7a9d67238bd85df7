"""The page of evidence on a release, for a data-protection officer. It has no recording and no id."""

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.share.release import Release
from synth.quality.attacks import run_attacks
from synth.quality.inputs import ReportInputs
from synth.quality.pages import render_page
from synth.quality.utility import measure_utility
from synth.quality.verdict import assess_attacks
from synth.recipes.private import ledger
from synth.recipes.private.recipe import PUBLIC_INFORMATION


def render_evidence(release: Release, dataset: Artifact, inputs: ReportInputs | None) -> str:
    """Without `inputs`, which hold the real recordings, the page states that no attack was run."""
    entries = ledger.find_cohort_entries(dataset.traits.name, dataset.provenance.source_fingerprints)
    attacks = run_attacks(inputs) if inputs else []
    return render_page(
        "evidence.html.jinja",
        release=release,
        subject_count=len(dataset.provenance.source_subjects),
        public_information=PUBLIC_INFORMATION,
        entries=[entry for entry in entries if entry.id != release.id],
        total=ledger.format_total(entries),
        attacks=attacks,
        finding=assess_attacks(attacks) if inputs else None,
        utility=measure_utility(inputs) if inputs else [],
    )
