"""The model card of a packed run: what the model reads and predicts, how it scored, and its limits.

Reference: Mitchell et al. (2019), "Model cards for model reporting", FAT*.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from synth.artifacts.storage.tables import escape_markdown
from synth.errors import format_range
from train.adaptation.fitting import get_input_traits
from train.serialization import SavedModel

_USE = """\
## Use

    imfsynth predict MODEL FILE_OR_DIR
    imfsynth predict MODEL cohort=NAME         # scores it on your labelled cohort
    imfsynth adapt MODEL cohort=NAME out=DIR   # fits it to your device, with labels or without

In Python, `train.load(MODEL)` returns a run. Loading it executes no code from the file.

## Limits

The scores are from the lab that trained the model. On another device or population they are usually lower,
so score it on your own subjects before you rely on it.

The file has no subject's id, label or prediction. It has the weights, the means and ranges of the training
data, and hashes of the training recordings, with which the leak guard recognises them. It is not anonymous:
whoever has a recording can test whether it was used."""


def format_model_card(saved: SavedModel, summary: Mapping[str, Any]) -> str:
    """Return Markdown. `summary` has the `subject_count` of training, and the `held_out` scores."""
    facts = _iter_facts(saved, summary["subject_count"])
    paragraphs = [
        f"# Model card: {saved.card.id}",
        *(f"**{escape_markdown(text)}**" for text in saved.card.marks.values()),
        "\n".join(f"- {name}: {escape_markdown(str(value))}" for name, value in facts if value),
        "## Scores",
        _format_scores(saved, summary["held_out"]),
        _USE,
    ]
    return "\n\n".join(paragraphs) + "\n"


def _iter_facts(saved: SavedModel, subject_count: int | None) -> Iterator[tuple[str, Any]]:
    traits, extent = saved.fits[0].traits, saved.card.extent
    yield "model", f"{saved.parent.model.name}, adapted" if saved.parent else saved.model.name
    yield "predicts", ", ".join(saved.objective.classes) or "a number"
    yield "positive class", traits.positive
    yield "tasks", ", ".join(sorted({fit.task for fit in saved.fits}))
    yield "reads", ", ".join(get_input_traits(saved).format_channels())
    for name, unit in ("rate", "Hz"), ("duration", "s"):
        if np.any(values := extent.get(name, 0)):
            yield name, f"{format_range(np.ravel(values), 4)} {unit}"
    yield "cohort", traits.name
    yield "adaptation subjects" if saved.parent else "training subjects", subject_count
    for model in filter(None, (saved, saved.parent)):
        yield "credit", model.fits[0].traits.credit
        yield "licence", model.fits[0].traits.licence


def _format_scores(saved: SavedModel, scores: Mapping[str, Any]) -> str:
    if not scores:
        return "No subject was held out, so the model has no score."
    lines = [f"| on {scores['count']} held-out subjects | score | 95% interval |", "|---|---|---|"]
    for name in filter(scores.__contains__, saved.objective.headline_names):
        interval = scores.get("intervals", {}).get(name)
        limits = "{:.2f} to {:.2f}".format(*interval) if interval and None not in interval else "-"
        lines.append(f"| {name.replace('_', ' ')} | {scores[name]:.3f} | {limits} |")
    return "\n".join(lines)
