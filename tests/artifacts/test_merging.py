from dataclasses import replace

import numpy as np
import pytest

from synth.artifacts.share.merge import read_stores
from synth.artifacts.share.pseudonyms import rename_ids
from synth.errors import InputError
from tests.artifacts import samples

LOCAL_COHORT, OTHER_COHORT = samples.make_cohort(), samples.make_cohort(seed=1)


@pytest.fixture
def make_store_pair(tmp_path):
    def make_stores(cohort, **options):
        return [
            samples.make_store(tmp_path / "a", LOCAL_COHORT),
            samples.make_store(tmp_path / "b", cohort, **options),
        ]

    return make_stores


def test_merge_disambiguates_ids_in_any_order(make_store_pair):
    other_cohort = replace(OTHER_COHORT, traits=replace(OTHER_COHORT.traits, credit="Other tones"))
    stores = make_store_pair(other_cohort, counts=(1,), marks={"note": "Theirs."})
    merged, reverse = read_stores(stores), read_stores(stores[::-1])
    assert len(merged.cohort.subjects) == len({recording.id for recording in merged.cohort.recordings}) == 12
    assert (merged.provenance, merged.cohort.content_hash) == (
        reverse.provenance,
        reverse.cohort.content_hash,
    )
    assert set(merged.provenance.parents) == {read_stores([store]).provenance.id for store in stores}
    assert merged.provenance.marks == {"note": "Theirs."}
    assert set(merged.cohort.traits.credit.split("; ")) == {"Invented tones", "Other tones"}
    for recording, modes in zip(merged.cohort.recordings, merged.modes, strict=True):
        np.testing.assert_allclose(modes.imf.sum(0) + modes.residue, recording.values, atol=1e-5)
    assert read_stores(stores[:1] * 2).provenance == read_stores(stores[:1]).provenance


def test_merge_deduplicates_recordings_and_aliases_subjects(make_store_pair):
    copy = replace(LOCAL_COHORT.recordings[0], id="copy", origin="copy", subject="p1")
    other_visit = replace(OTHER_COHORT.recordings[0], id="visit", origin="visit", subject="p1")
    merged = read_stores(
        make_store_pair(replace(OTHER_COHORT, recordings=(copy, other_visit), notes=()))
    ).cohort
    subject_by_fingerprint = {recording.fingerprint: recording.subject for recording in merged.recordings}
    assert (len(merged), len(merged.subjects)) == (7, 6)
    assert subject_by_fingerprint[copy.fingerprint] == subject_by_fingerprint[other_visit.fingerprint]


def test_merge_accepts_equivalent_preparation_settings(tmp_path):
    stores = [
        samples.make_store(tmp_path / name, cohort, settings=samples.SETTINGS | {"cohort": declared})
        for name, cohort, declared in [
            ("a", LOCAL_COHORT, {"prepare": ["detrend"], "rate": 50, "files": "*.csv"}),
            ("b", OTHER_COHORT, {"prepare": [{"name": "detrend", "degree": 1}], "files": "*.edf"}),
        ]
    ]
    assert len(read_stores(stores).cohort) == 12


def relabel_first_recording(cohort, label):
    return replace(cohort, recordings=(replace(cohort.recordings[0], label=label),))


@pytest.mark.parametrize(
    ("cohort", "settings", "message"),
    [
        (
            replace(OTHER_COHORT, traits=replace(OTHER_COHORT.traits, channels=("c1", "c0"))),
            {},
            "channels is",
        ),
        (replace(OTHER_COHORT, traits=replace(OTHER_COHORT.traits, units=("cm", "mm"))), {}, "units is.*cm"),
        (replace(OTHER_COHORT, traits=replace(OTHER_COHORT.traits, positive="slow")), {}, "positive classes"),
        (OTHER_COHORT, {"cohort": {"rate": 25}}, "rate is.*25"),
        (OTHER_COHORT, {"cohort": {"rate": 50, "prepare": ["centre"]}}, "preparation is.*centre"),
        (OTHER_COHORT, {"decompose": {"name": "memd", "directions": 64}}, "decompose.directions is.*64"),
        (relabel_first_recording(OTHER_COHORT, "Fast"), {}, "as Fast and as fast"),
        (
            relabel_first_recording(rename_ids(LOCAL_COHORT, subject=str.upper, recording=str.upper), "slow"),
            {},
            "Agree on its label",
        ),
    ],
)
def test_merge_rejects_incompatible_stores(make_store_pair, cohort, settings, message):
    with pytest.raises(InputError, match=message):
        read_stores(make_store_pair(cohort, settings=samples.SETTINGS | settings))
