"""Opening a result of any kind, and the text that `imfsynth show` prints."""

from synth.artifacts import format
from synth.artifacts.format.artifact import METADATA_FILE, RECIPE_FILE, ResultMetadata
from synth.artifacts.format.stored import StoredArtifact, open_directory
from synth.artifacts.format.summary import format_settings, format_title, list_warnings, summarise_artifact
from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.artifacts.storage.containers import Location
from synth.errors import format_names


def open_result(location: Location) -> ResultMetadata | ChecksummedDirectory:
    """Open an artifact, the metadata of a saved recipe, or any other checksummed directory."""
    directory = open_directory(location)
    if METADATA_FILE in directory.files:
        return StoredArtifact(directory)
    return format.recipe.read_recipe_origin(directory) if RECIPE_FILE in directory.files else directory


def format_result(location: Location) -> str:
    result = open_result(location)
    if isinstance(result, ChecksummedDirectory):
        return "\n".join(_format_directory(result))
    lines = [format_title(result), *(f"! {warning}" for warning in list_warnings(result)), ""]
    lines += [f"{name:<14}{value}" for name, value in summarise_artifact(result).items()]
    lines += ["", "settings", *format_settings(result)]
    if result.notes:
        lines += ["", "repairs and exclusions"]
        lines += [f"  {note.action} {note.origin or note.subject}: {note.detail}" for note in result.notes]
    return "\n".join(lines)


def _format_directory(directory: ChecksummedDirectory) -> list[str]:
    """List the files and subjects of a training run or an export, and print its own summaries."""
    lines = [f"{len(directory.files)} sealed files: {format_names(directory.files)}"]
    if directory.subjects is not None:
        lines.append(f"{len(directory.subjects)} subjects: {format_names(directory.subjects)}")
    for name in ("README.md", "run.json", "metrics.json"):
        if name in directory.files:
            lines += ["", name, directory.read_file(name).decode().rstrip()]
    return lines
