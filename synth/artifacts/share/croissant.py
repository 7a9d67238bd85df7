"""Croissant 1.0 metadata (https://mlcommons.org/croissant/) for the files of a release."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from synth.core.arrays import Array

CROISSANT_FILE = "croissant.json"
_TERMS = (
    "citeAs column extract field fileObject fileProperty fileSet format includes isLiveDataset jsonPath "
    "key md5 parentField path recordSet references regex repeated replace samplingRate separator "
    "source subField transform equivalentProperty"
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    **{term: f"cr:{term}" for term in _TERMS.split()},
}
_MEDIA_TYPES = {
    "samples.csv": "text/csv",
    "samples.npz": "application/zip",
    "samples.nc": "application/x-netcdf",
}
_DATA_TYPES = {"U": "sc:Text", "i": "sc:Integer", "f": "sc:Float", "b": "sc:Boolean"}


def build_croissant_metadata(
    directory: Path, table: Mapping[str, Array], **properties: Any
) -> dict[str, Any]:
    """Describe the sample files in `directory`, of which samples.csv has the columns of `table`."""

    def describe_file(name: str) -> dict[str, str]:
        with (directory / name).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        location = {"contentUrl": name, "encodingFormat": _MEDIA_TYPES[name], "sha256": digest}
        return {"@type": "cr:FileObject", "@id": name, "name": name, **location}

    def describe_column(index: int, name: str) -> dict[str, Any]:
        identifier = name if re.fullmatch(r"\w+", name, re.ASCII) else f"column_{index}"
        return {
            "@type": "cr:Field",
            "@id": f"samples/{identifier}",
            "name": identifier,
            "dataType": _DATA_TYPES[table[name].dtype.kind],
            "source": {"fileObject": {"@id": "samples.csv"}, "extract": {"column": name}},
        }

    records = {
        "@type": "cr:RecordSet",
        "@id": "samples",
        "name": "samples",
        "description": "One record per sample. `sample` is its index in samples.npz and samples.nc.",
        "key": {"@id": "samples/sample"},
        "field": [describe_column(*column) for column in enumerate(table)],
    }
    return {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "version": "1.0.0",
        **{name: value for name, value in properties.items() if value},
        "distribution": list(map(describe_file, _MEDIA_TYPES)),
        "recordSet": [records],
    }
