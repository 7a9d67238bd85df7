"""Exporting a dataset for other programs: its samples, a manifest table and a data card."""

from dataclasses import replace
from pathlib import Path

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.copies import COPY_COORDINATE
from synth.artifacts.format.keys import PackKey
from synth.artifacts.format.opening import ArtifactSource, open_artifact
from synth.artifacts.format.summary import format_settings, format_title, list_warnings, summarise_artifact
from synth.artifacts.share.allow_list import SharedDataset
from synth.artifacts.share.export_formats import FORMATS, describe_real_samples
from synth.artifacts.share.real_windows import share_with_real_windows
from synth.artifacts.storage.checksums import write_checksums
from synth.artifacts.storage.output import replace_directory
from synth.artifacts.storage.tables import encode_csv, escape_markdown
from synth.cohort.types import Cohort
from synth.config.project import add_to_gitignore
from synth.errors import InputError

_ROLE_DESCRIPTION = (
    "The real windows follow the samples, prepared as the settings say. The column split is train or test, "
    "origin is synthetic or real, and is_copy marks a sample that repeats a real training window. "
    "Score a model on the test rows, and count each subject once."
)


def open_exportable_dataset(source: ArtifactSource) -> Artifact:
    dataset = open_artifact(source)
    if dataset.kind != "dataset":
        raise InputError(f"{dataset.location} is a {dataset.kind}, not a dataset. Share it with `pack`.")
    if not len(dataset):
        raise InputError(f"{dataset.location} has no samples. Make one with recipe.per_class above 0.")
    return dataset


def write_export(
    dataset: Artifact,
    out: str | None,
    *,
    format_name: str,
    key: PackKey | None,
    partitions: tuple[Cohort, Cohort] | None = None,
) -> Path:
    """Export the shared form of `dataset`, followed by the training and held-out `partitions` if given.

    With `key`, ids become pseudonyms.
    """
    write_samples, file_description = FORMATS[format_name]
    samples = SharedDataset(dataset, key)
    rows = share_with_real_windows(dataset, *partitions, key) if partitions else samples
    for shared in (samples, rows):
        shared.provenance = replace(shared.provenance, id=dataset.id, parents=dataset.provenance.parents)
    if key:
        real_subjects = (subject for cohort in partitions or () for subject in cohort.subjects)
        key.record_issued([*dataset.provenance.source_subjects, *real_subjects])

    def write_files(directory: Path) -> None:
        file_names = write_samples(rows, directory)
        (directory / "manifest.csv").write_bytes(_encode_manifest_table(rows, file_names))
        (directory / "README.md").write_bytes(_format_data_card(samples, rows, file_description).encode())
        write_checksums(directory, subjects=rows.provenance.source_subjects)

    if not out:
        add_to_gitignore(Path(out := f"{dataset.id}-{format_name}{'-with-real' if partitions else ''}"))
    return replace_directory(out, write_files)


def _encode_manifest_table(dataset: Artifact, file_names: list[str]) -> bytes:
    columns = {"sample": list(range(len(dataset))), "file": file_names}
    columns |= {name: dataset[name].tolist() for name in ("label", "length", "rate")}
    columns["simulated"] = [dataset.traits.simulated] * len(dataset)
    for name in ("donor", "donor_subject"):
        columns |= {f"{name}_{slot}": column for slot, column in enumerate(dataset[name].T)}
    optional_names = "task", "subject", "target", "split", "origin", COPY_COORDINATE
    columns |= {name: dataset[name].tolist() for name in optional_names if name in dataset.variables}
    return encode_csv([columns, *zip(*columns.values(), strict=True)])


def _format_data_card(dataset: Artifact, rows: Artifact, file_description: str) -> str:
    """Describe the synthetic `dataset`, and the real windows that `rows` may add to it."""
    summary = summarise_artifact(dataset)
    paragraphs = [
        f"# {format_title(dataset)}",
        *(f"**{escape_markdown(warning)}**" for warning in list_warnings(dataset)),
        *(f"**{text}**" for text in describe_real_samples(rows)),
        "Synthetic samples are made from the recordings of the subjects below, can be close or equal to "
        "them, and are not anonymous. Never test a model on those subjects. The source's credit and "
        "licence apply.",
        "\n".join(f"- {name}: {escape_markdown(value)}" for name, value in summary.items()),
        "## Files",
        f"{file_description} manifest.csv gives each sample's file, label or target, length, rate, donors "
        "and synthetic subject. There, text that a spreadsheet would run as a formula has a ' before it.",
        *([_ROLE_DESCRIPTION] if "origin" in rows.variables else []),
        "## Settings",
        "\n".join(" ".join(line.splitlines()) for line in format_settings(dataset)),
    ]
    return "\n\n".join(paragraphs) + "\n"
