"""Packing a store, its signatures or a dataset for another team."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.keys import PackKey, is_pseudonym
from synth.artifacts.format.opening import ArtifactSource, open_artifact
from synth.artifacts.format.signatures import write_signatures
from synth.artifacts.format.store import read_store, write_store
from synth.artifacts.format.writer import ArtifactWriter, save_artifact
from synth.artifacts.share.allow_list import SharedDataset, compute_pack_id, share_store
from synth.artifacts.share.coarse import compute_coarse_signatures
from synth.artifacts.share.disclosure import record_disclosure
from synth.artifacts.storage import cache
from synth.artifacts.storage.output import write_output
from synth.cohort.partitions import SplitCohort
from synth.cohort.types import Provenance
from synth.config.project import add_to_gitignore
from synth.core.hashing import make_id
from synth.errors import InputError
from synth.recipes.training_data import ExternalSignatures
from synth.recipes.transfer.external import extract_signatures


def pack_artifact(
    source: ArtifactSource,
    out: str | None,
    *,
    key: PackKey | None,
    covariates: Collection[str] = (),
    signatures: bool = False,
    coarse: bool = False,
    min_subjects: int | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
) -> Path:
    """Write `source` to `out`, a directory unless it ends in .zip. With `key`, ids become pseudonyms."""
    artifact = open_artifact(source)
    if min_subjects is not None and (not coarse or min_subjects < 3):
        raise InputError(f"least={min_subjects} is not allowed. It needs coarse=True, and must be 3 or more.")
    if not coarse and (epsilon, delta) != (None, None):
        raise InputError(
            "epsilon and delta need coarse=True, since no other pack has a guarantee. Drop them."
        )
    if covariates and (not key or signatures or coarse or artifact.kind != "store"):
        raise InputError(
            "covariates applies to a store with pseudonyms. Datasets and signatures have no covariates, "
            "and keep_ids copies all of a store. Drop it."
        )
    write: Callable[[Path], object]
    if signatures or coarse:
        if artifact.kind != "store":
            raise InputError(
                f"{artifact.location} is a {artifact.kind}. Signatures are made from an IMF store."
            )
        if coarse:
            return _pack_coarse_signatures(
                artifact, out, key, min_subjects=min_subjects, epsilon=epsilon, delta=delta
            )
        rows, provenance = _compute_signatures(artifact, key)
        pack_id, write = provenance.id, partial(write_signatures, signatures=rows, provenance=provenance)
    elif key and artifact.kind == "store":
        store = share_store(read_store(artifact), key, set(covariates))
        pack_id = store.provenance.id
        write = partial(
            write_store,
            cohort=store.cohort,
            modes=store.modes,
            provenance=store.provenance,
            max_modes=int(artifact["n_modes"].max()),
        )
    elif key and artifact.kind == "dataset":
        dataset = SharedDataset(artifact, key)
        pack_id, write = dataset.id, partial(save_artifact, dataset)
    elif key and not all(map(is_pseudonym, artifact.provenance.source_subjects)):
        raise InputError(f"{artifact.location} has the original ids. Pack its store with --signatures.")
    elif artifact.provenance.other_fingerprints:
        pack_id, write = artifact.id, partial(_write_without_other_fingerprints, artifact)
    else:
        pack_id, write = artifact.id, partial(save_artifact, artifact)
    out = _resolve_output(artifact, out, pack_id)
    if key:
        key.record_issued(artifact.provenance.source_subjects)
    return write_output(out, write)


def _resolve_output(artifact: Artifact, out: str | None, pack_id: str) -> str:
    if not out:
        add_to_gitignore(Path(out := f"{pack_id}.zip"))
    if Path(out).expanduser().resolve() == Path(artifact.location).resolve():
        raise InputError(f"out={out} is the input, and the original would be lost. Give another path.")
    return out


def _write_without_other_fingerprints(dataset: Artifact, directory: Path) -> None:
    """Copy `dataset` without the fingerprints of held-out recordings, which only its own project needs."""
    source, writer = dataset.provenance, ArtifactWriter(directory)
    settings = {**source.settings, "pack": {"keep_ids": True}}
    provenance = replace(source, settings=settings, parents=(source.id,), other_fingerprints=())
    extras = {"covariates": names} if (names := dataset.attributes.get("covariates")) else None
    writer.copy_arrays(dataset)
    writer.build_artifact(provenance, dataset.traits, dataset.notes, dataset.sketches, extras)


def _pack_coarse_signatures(store: Artifact, out: str | None, key: PackKey | None, **options: Any) -> Path:
    """The pack lists no source, so the ledger records them for `trace` and for this project's leak guard."""
    contents = share_store(read_store(store), key)
    window = contents.provenance.settings["cohort"].get("window")
    rows, provenance = compute_coarse_signatures(
        replace(contents.cohort, settings={"window": window}), **options
    )
    path, budget = _resolve_output(store, out, provenance.id), provenance.settings["signatures"]

    def write_and_record(directory: Path) -> None:
        write_signatures(directory, rows, provenance)
        record_disclosure("coarse pack", provenance.id, store, Path(path), budget["epsilon"], budget["delta"])

    return write_output(path, write_and_record)


def _compute_signatures(store: Artifact, key: PackKey | None) -> tuple[ExternalSignatures, Provenance]:
    """Compute one row per recording. No cohort setting is kept."""
    contents, settings = share_store(read_store(store), key), {"signatures": {"coarse": False}}
    rows = extract_signatures(contents.cohort)
    rows = rows.take(np.lexsort([rows.name, rows.subject]))  # the original order reveals names and dates
    return rows, Provenance(
        compute_pack_id(store.id, key, settings),
        settings,
        parents=(store.id,),
        source_subjects=tuple(sorted(set(rows.subject))),
        source_fingerprints=tuple(sorted(set(rows.fingerprint))),
        marks=contents.provenance.marks,
    )


def find_cached_original(pack: Artifact) -> str | None:
    """Return the cache entry that `pack` was built from, which has the settings that `pack` omits."""
    entries = (cache.get_cache_root() / f"{pack.kind}s").glob("*")
    originals = (entry for entry in entries if (entry.name,) == pack.provenance.parents)
    return next(map(str, filter(cache.is_intact, originals)), None)


def is_made_from(dataset: Artifact, split: SplitCohort) -> bool:
    """Whether the sources of `dataset` include training recordings of `split`, and no held-out one."""
    training, held_out = (
        dataset.match_fingerprints(recording.fingerprint for recording in partition.recordings)
        for partition in (split.training, split.held_out)
    )
    return bool(training) and not held_out


def is_packed_with(key: PackKey, provenance: Provenance) -> bool:
    """Whether `pack_artifact` with `key` produced the artifact that has `provenance`."""
    parent_id, settings = next(iter(provenance.parents), ""), provenance.settings
    legacy_id = make_id(parent_id.partition("-")[0], key.make_pseudonym("x", parent_id))  # of release 0.3
    pack_ids = compute_pack_id(parent_id, key, settings), legacy_id, make_id("sig", legacy_id, settings, 1)
    return provenance.id in pack_ids
