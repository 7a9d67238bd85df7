import json
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import synth
from synth.artifacts.inspect.cache_contents import list_entries
from synth.artifacts.storage import cache
from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.core.hashing import make_id
from tests.artifacts import samples

COHORT = samples.make_cohort()


def test_show_prints_contents_and_provenance(run_cli):
    cohort = replace(COHORT, traits=replace(COHORT.traits, name="[red]\x1b[2J"))
    output = run_cli(
        "show", samples.make_dataset(Path("d"), cohort, parents=("imf-1",), marks={"x": "Beware."})
    )
    expected = [
        "8 (4 fast, 4 slow)",
        "c0 (mm)",
        "50 Hz",
        "imf-1",
        "CC0",
        "recipe.per_class=4",
        "filled a gap",
    ]
    assert [
        text for text in [*expected, "! Beware.", "! Simulated", r"[red]\x1b[2J"] if text not in output
    ] == []
    assert "0 to 3, decomposed one recording at a time; 4 capped" in run_cli(
        "show", samples.make_store(Path("s"))
    )
    assert "0 (empty)" in run_cli("show", samples.make_dataset(Path("none"), per_class=0))
    assert "neither a path nor a git revision" in run_cli("show", "absent", fails=True)


def test_diff_of_datasets_pairs_samples_within_each_class(run_cli):
    for name, options in {"a": {}, "more": {"per_class": 6}, "reseeded": {"seed": 1}}.items():
        samples.make_dataset(Path(name), **options)
    assert run_cli("diff", "a", "a").count("identical") == 5
    options = run_cli("diff", "a", "more")
    assert "recipe.per_class: 4 -> 6" in options
    assert options.endswith("samples:\n  8 unchanged\n  4 only in B: 4-5, 10-11\n")
    assert run_cli("diff", "a", "reseeded").endswith("8 with other values: 0-7\n")
    samples.make_dataset(Path("others"), COHORT.select_recordings([0, 2, 3, 4]))
    others = run_cli("diff", "a", "others")
    assert all(
        line in others for line in ("1 only in A: fast1", "1 only in B: fast2", "2 with other donors: 1, 3")
    )


def test_diff_of_stores_names_recordings(run_cli):
    changed = replace(COHORT.recordings[4], values=COHORT.recordings[4].values + 1)
    samples.make_store(Path("a"))
    samples.make_store(Path("b"), replace(COHORT, recordings=(*COHORT.recordings[:4], changed)))
    assert run_cli("diff", "a", "b").endswith(
        "4 unchanged\n  1 only in A: slow2\n  1 with other values: slow1\n"
    )
    assert "two of one kind" in run_cli("diff", "a", samples.make_dataset(Path("d")), fails=True)


def test_trace_lists_sample_donors(run_cli):
    samples.make_dataset(Path("d"))
    assert run_cli("trace", "d", "--sample", 5).endswith("slot 0: recording slow1 of subject slow1\n")
    assert "no sample 8" in run_cli("trace", "d", "--sample", 8, fails=True)


@pytest.fixture
def filled_cache():
    def write_entry(directory):
        (directory / "values").write_text("1")

    cache.build_entry("stores", make_id("imf", "all"), samples.make_store)
    cache.build_entry("datasets", make_id("data", "with"), samples.make_dataset)
    cache.build_entry(
        "datasets",
        make_id("data", "without"),
        partial(samples.make_dataset, cohort=COHORT.select_recordings([0, 3])),
    )
    held_out = {
        "cohort": COHORT.select_recordings([0, 3]),
        "other_fingerprints": (COHORT.recordings[4].fingerprint,),
    }
    cache.build_entry("datasets", make_id("data", "held-out"), partial(samples.make_dataset, **held_out))
    for subject in ("slow1", "slow10"):
        cache.build_entry("modes", make_id("modes", subject), write_entry, subjects=[subject])
    cache.build_entry("cohorts", make_id("cohort", "unknown"), write_entry)


def test_trace_finds_subject_by_id_pseudonym_and_fingerprint(run_cli, filled_cache):
    run_cli("pack", cache.get_entry_path("datasets", make_id("data", "with")), "shared.zip")
    run_cli("pack", cache.get_entry_path("stores", make_id("imf", "all")), "foreign", "--key", "another.key")
    trace_output = run_cli("trace", "--subject", "slow1")
    assert trace_output.count("donor of 2 of 8 samples: 5, 7") == 2
    assert all(
        name in trace_output
        for name in (
            make_id("imf", "all"),
            make_id("modes", "slow1"),
            make_id("data", "held-out"),
            "shared.zip",
            "foreign",
        )
    )
    assert not any(name in trace_output for name in (make_id("data", "without"), make_id("modes", "slow10")))
    assert "found in 0 of 1" in run_cli("trace", "--subject", "slow2", "shared.zip")


def test_cache_command_lists_and_prunes_entries(run_cli, filled_cache):
    def prune_and_list(*options):
        run_cli("cache", "prune", *options)
        return {directory.name for directory in list_entries()}

    assert all(
        text in run_cli("cache", "list") for text in ("datasets: 3", make_id("data", "with"), "modes: 2")
    )
    all_entries = prune_and_list()
    assert len(all_entries) == 7
    (cache.get_entry_path("datasets", make_id("data", "with")) / "zarr.json").unlink()
    assert prune_and_list() == all_entries - {make_id("data", "with")}
    assert prune_and_list("--subject", "slow1") == {make_id("data", "without"), make_id("modes", "slow10")}
    assert prune_and_list("--older-than", 1) == {make_id("data", "without"), make_id("modes", "slow10")}
    os.utime(cache.get_entry_path("modes", make_id("modes", "slow10")), (0, 0))
    assert prune_and_list("--older-than", 1) == {make_id("data", "without")}
    assert prune_and_list("--kind", "runs") == {make_id("data", "without")}
    assert prune_and_list("--all") == set()


def test_commands_recognise_saved_recipe(run_cli):
    cohort = samples.make_cohort(lengths=(60, 60))
    synth.fit_recipe(cohort, recipe="jitter", per_class=2, out="fitted")
    recipe_id = json.loads(Path("fitted/recipe.json").read_text())["provenance"]["id"]
    assert f"fitted recipe {recipe_id}" in run_cli("verify", "fitted")
    output = run_cli("show", "fitted")
    assert all(text in output for text in (f"Fitted recipe {recipe_id}", "recipe.name=jitter", "c0 (mm)"))
    assert "fitted on them" in run_cli("trace", "--subject", "slow1", "fitted")
    assert "found in 0 of 1" in run_cli("trace", "--subject", "slow9", "fitted")
    with pytest.raises(synth.InputError, match="holds a fitted recipe"):
        synth.make(cohort, recipe="jitter", per_class=2, out="fitted")

    entry = cache.build_entry("recipes", recipe_id, ChecksummedDirectory("fitted").copy_to)
    run_cli("cache", "prune", "--subject", "slow9")
    assert list_entries() == [entry]
    run_cli("cache", "prune", "--subject", "slow1")
    assert list_entries() == []
    Path("fitted/arrays.npz").write_bytes(b"")
    assert "arrays.npz" in run_cli("verify", "fitted", fails=True)
