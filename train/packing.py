"""Pack a run's model for another lab, from the fields that are listed here and no others."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import synth
from synth.artifacts.format.keys import PackKey
from synth.artifacts.format.stored import open_directory
from synth.artifacts.share.allow_list import FieldMapper
from synth.artifacts.storage.checksums import ChecksummedDirectory, write_directory
from synth.artifacts.storage.output import write_output
from synth.cohort.types import Provenance
from synth.config.project import add_to_gitignore
from synth.errors import InputError
from synth.pipeline.caveats import SUSPECT_PREFIX
from train.adaptation.fitting import get_input_traits
from train.model_card import format_model_card
from train.models.base import Fitted
from train.models.persistence import check_shareable, load_estimator
from train.runs import RECORD_FILE, Run, build_run
from train.serialization import ModelCard, SavedModel

# The marks whose text is fixed, or holds only counts and run ids.
_MARKS = {"simulated", "simulated_parent", "no_subject_ids", "within_subject", "before_split", "samples_only"}
_MARKS |= {"copies", "adapted", "no_reference", "left_out"}
_SUSPECT_MARK = f"{SUSPECT_PREFIX}A covariate or the way of recording alone predicted the training labels."
_OTHER_MARK = "The original run has further warnings on its synthetic data, which may name subjects."
_SUPPORT_VECTORS_KEY = "svm.vectors"


def pack_run(source: Any, out: str | None, key: PackKey) -> Path:
    """Write the model of `source`, a `Run` or its location, to `out`: a directory unless it ends in .zip."""
    run = source if isinstance(source, Run) else Run(open_directory(source).container)
    directory, saved = ChecksummedDirectory(run.container), run.model.as_plain_data()
    shared = _share_model(saved, key, {*(directory.subjects or ()), *saved.lineage.subjects})
    record = json.loads(directory.read_file(RECORD_FILE))
    summary = _summarise_run(saved, run.metrics.get("by_subject") or record.get("held_out", {}), record)
    packed = ChecksummedDirectory(build_run(shared, [], {**summary, "version": synth.__version__}).container)
    files = {name: packed.read_file(name) for name in packed.files}
    files["README.md"] = format_model_card(shared, summary).encode()
    if not out:
        add_to_gitignore(Path(out := f"{shared.card.id}.zip"))
    if Path(out).expanduser().resolve() == Path(run.container.location).resolve():
        raise InputError(f"out={out} is the input, and the original would be lost. Give another path.")
    return write_output(out, lambda path: write_directory(path, files, subjects=None))


def _summarise_run(saved: SavedModel, scores: Mapping[str, Any], record: Mapping[str, Any]) -> dict[str, Any]:
    """Select the totals over subjects. Curves and the confusion matrix would show single predictions."""
    names = [name for name in saved.objective.headline_names if scores.get(name) is not None]
    held_out = {name: scores[name] for name in ("count", *names)} if names else {}
    if intervals := scores.get("intervals"):
        held_out["intervals"] = {name: intervals[name] for name in names if name in intervals}
    return {
        "subject_count": len(saved.card.source_subjects) or record.get("subject_count"),
        "held_out": held_out,
    }


def _share_model(saved: SavedModel, key: PackKey, subjects: set[str]) -> SavedModel:
    """Keep the hashes of the source recordings, with which the leak guard works without subject ids."""
    card = saved.card
    mapper = FieldMapper(key, subjects, Provenance(card.id, {"cohort": card.cohort}), set())
    provenance = mapper.map_provenance(channels=get_input_traits(saved).channels)
    shared_card = ModelCard(
        id=provenance.id,
        cohort=provenance.settings["cohort"],
        features=card.features,
        parents=(card.id,),
        source_fingerprints=card.source_fingerprints,
        source_rates=card.source_rates,
        marks=dict(_share_marks(card.marks)),
        extent={name: np.array(values, float).tolist() for name, values in card.extent.items()},
    )
    fits = tuple(_share_fit(saved, fit, mapper) for fit in saved.fits)
    shared = SavedModel(saved.model, fits, shared_card, saved.sketches)
    return shared.replace_parent(_share_model(saved.parent, key, subjects)) if saved.parent else shared


def _share_marks(marks: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, text in marks.items():
        if name in _MARKS:
            yield name, text
        else:
            yield ("suspect", _SUSPECT_MARK) if name.startswith("suspect") else ("other", _OTHER_MARK)


def _share_fit(saved: SavedModel, fit: Fitted, mapper: FieldMapper) -> Fitted:
    if names := [name for name in (*fit.classes, fit.task) if mapper.scrub_text(name) != name]:
        raise InputError(
            f"The class or task {names[0]} holds a subject's id, so the model cannot be packed without ids. "
            "Rename it with cohort.rename, and train again."
        )
    if _SUPPORT_VECTORS_KEY in fit.arrays:
        raise InputError(
            f"model={saved.model.name} chose a support vector machine, which stores the features and labels "
            "of single recordings, so it is not packed. Train another model, such as the default."
        )
    if "estimator" in fit.arrays:
        check_shareable(
            load_estimator(fit.arrays["estimator"].tobytes(), getattr(saved.model, "trusted", ()))
        )
    history = [{name: row[name] for name in ("epoch", "loss")} for row in fit.history]
    return Fitted(fit.classes, mapper.map_traits(fit.traits), fit.arrays, history, fit.choices, fit.task)
