"""The encoding of attributes as text and numbers, the only types that every netCDF backend stores."""

import json
from collections.abc import Mapping
from typing import Any

_TEXT_NAMES = {"id", "content_hash", "split_id", "credit", "licence", "coordinates"}
_BOOLEAN_NAMES = {"joint", "simulated"}


def encode_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Encode lists, mappings and None as JSON text, and booleans as 0 or 1."""

    def encode_value(value: Any) -> Any:
        if isinstance(value, list | dict | None):
            return json.dumps(value)
        return int(value) if isinstance(value, bool) else value

    return {name: encode_value(value) for name, value in attributes.items()}


def decode_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Invert `encode_attributes`. Those of format version 1 are not encoded, and are returned unchanged."""

    def decode_value(name: str, value: Any) -> Any:
        if name in _BOOLEAN_NAMES and value in (0, 1):
            return bool(value)
        is_json = isinstance(value, str) and (value.startswith(("[", "{")) or value == "null")
        return json.loads(value) if is_json and name not in _TEXT_NAMES else value

    return {name: decode_value(name, value) for name, value in attributes.items()}
