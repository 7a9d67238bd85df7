"""When the pandera schemas run, and what they reject."""

import subprocess
import sys
import zipfile

import numpy as np
import pytest
import zarr

import synth
from synth.artifacts.format.opening import verify_artifact
from synth.artifacts.storage import cache
from synth.artifacts.storage.checksums import write_checksums
from synth.artifacts.storage.output import publish_directory
from synth.errors import CorruptArtifactError
from tests.artifacts import samples
from tests.artifacts.test_fixtures import FIXTURES


def extract_fixture(name, directory):
    with zipfile.ZipFile(FIXTURES / f"{name}-v1.zip") as archive:
        archive.extractall(directory)
    return next(directory.rglob("checksums.json")).parent


@pytest.mark.parametrize(
    ("fixture", "variable", "value"),
    [
        ("store", "length", 0),
        ("store", "length", 7),
        ("store", "n_modes", 3),
        ("store", "recording", "a"),
        ("signals", "rate", -1),
        ("rows", "length", 2),
        ("signatures", "level", np.nan),
        ("signatures", "size", np.inf),
        ("signatures", "pattern", 5),
        ("signatures", "pattern", np.nan),
        ("signatures", "band", 1),
        ("signatures-coarse", "pattern_sd", -5),
        ("signatures-coarse", "subjects", 0),
    ],
)
def test_open_and_verify_reject_invalid_values_with_valid_checksums(fixture, variable, value, tmp_path):
    directory = extract_fixture(fixture, tmp_path)
    zarr.open_array(directory / variable, mode="r+", config={"write_empty_chunks": True})[...] = value
    (directory / "checksums.json").unlink()
    write_checksums(directory)
    for read in (synth.open, verify_artifact):
        with pytest.raises(CorruptArtifactError, match=f"violates the schema.*{variable}"):
            read(directory)


def test_libraries_are_imported_only_for_values_and_external_artifacts(tmp_path):
    dataset_id = samples.build_dataset(None).id
    cached = publish_directory(
        cache.build_entry("datasets", dataset_id, samples.make_dataset), tmp_path / "copy"
    )
    external = samples.make_dataset(tmp_path / "external", seed=1)
    code = """
import sys
from synth.artifacts.format.opening import open_artifact
cached, external = sys.argv[1:]
for path, attribute in [(external, "provenance"), (cached, "variables"), (external, "variables")]:
    getattr(open_artifact(path), attribute)
    print(sorted({"zarr", "pandera"} & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", code, cached, external], text=True)
    assert output.splitlines() == ["[]", "['zarr']", "['pandera', 'zarr']"]
