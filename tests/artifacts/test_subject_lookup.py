"""`pseudonyms`, `withdraw`, `trace` and `cache prune` resolve every name of a subject, or reject it."""

import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import synth
from synth.artifacts.format.keys import load_key
from synth.artifacts.inspect.locations import list_entries
from synth.artifacts.storage.output import replace_directory
from tests.artifacts import samples
from tests.pipeline.cohort_files import write_cohort_files

FAST_OVERRIDES = ["cohort=mine", "recipe=jitter", "recipe.per_class=8"]


@pytest.fixture
def pack(run_cli):
    return synth.pack(samples.make_store(Path("store")), "pack.zip")


def list_subjects(location):
    return set(synth.open(location)["subject"].values)


def test_pseudonyms_rejects_an_id_that_was_never_packed(run_cli, pack, private_cache):
    expected = run_cli("pseudonyms", "fast1").strip()
    assert expected in list_subjects(pack)
    for _ in ("with the key's record", "with only the project's results"):
        assert "No subject Fast1" in (error := run_cli("pseudonyms", "slow0", "Fast1", fails=True))
        assert "Did you mean fast1?" in error and run_cli("pseudonyms", "fast1").strip() == expected
        (private_cache / "pack.key.issued").unlink(missing_ok=True)
    load_key(None).record_issued(["another"])
    assert "--pack" in run_cli("pseudonyms", "fast1", fails=True)
    assert run_cli("pseudonyms", "fast1", "--pack", pack).strip() == expected


def test_withdraw_rejects_a_list_with_an_unknown_name(run_cli, pack):
    before = pack.read_bytes()
    Path("list.txt").write_text(run_cli("pseudonyms", "fast1") + "s-0123456789abcdef\n")
    assert "none of s-0123456789abcdef," in run_cli("withdraw", pack, "--list", "list.txt", fails=True)
    assert pack.read_bytes() == before


@pytest.mark.parametrize("name", ["pack.zip", "pack"])
def test_concurrent_withdrawals_all_take_effect(pack, name):
    path, subjects = synth.pack("store", name), sorted(list_subjects(pack))
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(lambda subject: synth.withdraw(path, [subject], path), subjects[:3]))
    assert list_subjects(path) == set(subjects[3:])


def write_and_die(out):
    def write_samples(directory):
        (directory / "0_fast.csv").write_text("time,x\n0,1\n")
        os.kill(os.getpid(), signal.SIGKILL)

    replace_directory(out, write_samples)


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
@pytest.mark.parametrize("parent", ["exports", "../outside"])
def test_killed_writer_is_traced_and_pruned(run_cli, monkeypatch, parent):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    process = multiprocessing.get_context("spawn").Process(target=write_and_die, args=[f"{parent}/first"])
    process.start()
    process.join()
    Path(".download.partial").write_text("another program's file")
    output = run_cli("trace", "--subject", "fast0")
    assert ".first.partial\n  cannot tell" in output and "1 of 1 results" in output

    def prune_while_writing(directory):
        run_cli("cache", "prune")
        samples.make_store(directory)

    synth.verify(replace_directory("exports/second", prune_while_writing))
    assert not list(Path(parent).glob(".first*")) and Path(".download.partial").exists()


def test_alias_is_resolved(run_cli, tmp_path):
    write_cohort_files(tmp_path)
    overrides = [*FAST_OVERRIDES, "split=all", "cohort.same_subject={person02:person00}"]
    dataset = run_cli("make", *overrides).strip()
    run_cli("pack", dataset, "shared.zip")
    run_cli("decompose", *overrides, "decompose=dct", "out=store")
    for location in (dataset, "shared.zip"):
        assert "donor of" in run_cli("trace", "--subject", "person02", location)
    assert synth.pseudonyms(["person02"]) == synth.pseudonyms(["person00"])
    remaining = synth.open(synth.withdraw("store", ["person02"], "remaining"))
    assert "person00" not in repr([remaining.attrs, list_subjects("remaining")])
    run_cli("cache", "prune", "--subject", "person02")
    assert not any(b"person00" in (entry / "checksums.json").read_bytes() for entry in list_entries())
    assert not Path(dataset).exists()
    with Path("conf/cohort/mine.yaml").open("a") as file:
        file.write("same_subject: {person02: person00}\n")
    assert "donor of" in run_cli("trace", "--subject", "person02", "shared.zip")


def test_trace_of_a_coarse_pack_needs_the_ledger(run_cli, monkeypatch):
    cohort = samples.make_cohort(per_class=4, lengths=(64, 64))
    store = samples.make_store(Path("some"), cohort.select_recordings(range(1, 8)))
    synth.pack(store, "c.zip", coarse=True, least=3, epsilon=1e5)
    assert "c.zip\n  coarse pack" in run_cli("trace", "--subject", "fast1")
    assert "c.zip" not in run_cli("trace", "--subject", "fast0")
    monkeypatch.setenv("IMFSYNTH_LEDGER", "another project")
    assert "c.zip\n  cannot tell" in run_cli("trace", "--subject", "fast1")
