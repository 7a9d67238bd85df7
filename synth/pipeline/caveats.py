"""The warnings that a result stores in `Provenance.marks`, as {key: message}."""

from dataclasses import replace

from synth.cohort.audit import Audit
from synth.cohort.partitions import SplitCohort
from synth.cohort.types import Traits

SUSPECT_PREFIX = "SUSPECT: "
WITHIN_SUBJECT = {
    "within_subject": "Within-subject split: subjects are on both sides, so it says nothing of new ones."
}
BEFORE_SPLIT = {
    "before_split": "Decomposed before the split: held-out subjects shaped the modes, which flatters scores."
}
SAMPLES_ONLY = {
    "samples_only": "include_real=False: the model was fitted on synthetic samples, without the recordings."
}


def get_cohort_caveats(traits: Traits) -> dict[str, str]:
    caveats = {}
    if traits.simulated:
        caveats["simulated"] = "Simulated data: no score on it is evidence about real recordings."
    if not traits.has_subject_ids:
        caveats["no_subject_ids"] = (
            "No subject ids: each recording counts as its own subject, so one person may be on both sides."
        )
    return caveats


def get_split_caveats(split: SplitCohort) -> dict[str, str]:
    return get_cohort_caveats(split.cohort.traits) | (WITHIN_SUBJECT if split.within_subject else {})


def get_suspect_key(confounder: str) -> str:
    return f"suspect_{confounder.replace(' ', '_')}"


def get_audit_caveats(audit: Audit) -> dict[str, str]:
    """Summarise `audit` without subject ids or directory names, since saved models carry the result."""
    caveats: dict[str, str] = {}
    for shortcut in audit.shortcuts:
        if shortcut.suspect:
            description = replace(shortcut, directory=shortcut.directory and "one folder").description
            caveats.setdefault(get_suspect_key(shortcut.confounder), SUSPECT_PREFIX + description)
    if audit.copies:
        caveats["copies"] = f"The cohort has copies of {len(audit.copies)} recording(s)."
    return caveats
