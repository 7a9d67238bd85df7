"""The signature pack: one signature per recording or, in the coarse form, per class and task."""

from pathlib import Path

import numpy as np

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.store import read_store
from synth.artifacts.format.writer import ArtifactWriter
from synth.cohort.types import Provenance
from synth.decomposition.signatures import Signatures
from synth.errors import InputError
from synth.recipes.training_data import ExternalSignatures
from synth.recipes.transfer.external import extract_signatures


def write_signatures(directory: Path, signatures: ExternalSignatures, provenance: Provenance) -> None:
    writer = ArtifactWriter(directory)
    if signatures.deviations is None:
        row, statistics = "recording", {"": signatures.signatures}
        columns = {"subject": signatures.subject, "fingerprint": signatures.fingerprint}
    else:
        row, statistics = "group", {"_mean": signatures.signatures, "_sd": signatures.deviations}
        columns = {"subjects": signatures.count.astype(np.int64)}
    for suffix, (level, size, pattern) in statistics.items():
        writer.add_variables((row, "channel"), {f"level{suffix}": level.astype(np.float64)})
        writer.add_variables((row, "band", "channel"), {f"size{suffix}": size.astype(np.float32)})
        pattern = pattern.astype(np.float32)
        writer.add_variables((row, "band", "first", "second"), {f"pattern{suffix}": pattern})
    columns |= {row: signatures.name, "label": signatures.label, "task": signatures.task}
    writer.add_coordinates(row, columns)
    writer.add_coordinates("band", {"band": signatures.centres})
    writer.build_artifact(provenance, signatures.traits, notes=(), sketches={})


def read_signatures(artifact: Artifact) -> ExternalSignatures:
    """Read a signature pack, or compute the signatures of a store and attach its modes."""
    if artifact.kind == "store":
        contents = read_store(artifact)
        return extract_signatures(contents.cohort, contents.modes)
    if artifact.kind == "dataset":
        raise InputError(
            f"{artifact.location} is a dataset. Give it as dataset=, or borrow a store or signatures."
        )

    def get_statistics(suffix: str) -> Signatures:
        return Signatures(*(artifact[name + suffix] for name in Signatures._fields))

    is_coarse, empty_strings = artifact.row_dimension == "group", np.full(len(artifact), "", object)
    return ExternalSignatures(
        traits=artifact.traits,
        centres=artifact["band"],
        signatures=get_statistics("_mean" if is_coarse else ""),
        name=artifact[artifact.row_dimension],
        subject=empty_strings if is_coarse else artifact["subject"],
        label=artifact["label"],
        task=artifact["task"],
        fingerprint=empty_strings if is_coarse else artifact["fingerprint"],
        count=artifact["subjects"] if is_coarse else np.ones(len(artifact), np.int64),
        deviations=get_statistics("_sd") if is_coarse else None,
    )
