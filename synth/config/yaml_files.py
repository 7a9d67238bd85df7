"""Reading a YAML file within size limits, with identifiers as strings. YAML 1.1 parses 010 as 8."""

import re
from pathlib import Path

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf

from synth.errors import InputError

MAX_FILE_BYTES, MAX_NODES, MAX_DEPTH = 1 << 20, 100_000, 32

_IDENTIFIER_KEYS = {"same_subject", "exclude", "labels", "rename", "positive", "channels", "columns"}
_IDENTIFIER_KEYS |= {"train", "test", "fallback", "discrete", "fields"}
_IDENTIFIER_KEY_PATTERN = re.compile(rf"\b({'|'.join(_IDENTIFIER_KEYS)}|where)['\" ]*:")
_NUMBER_PATTERN = re.compile(r"[-+]?(0|[1-9]\d*)(\.\d*)?")


def read_config_file(path: Path) -> DictConfig | ListConfig:
    """Load a YAML file, with the scalars under `_IDENTIFIER_KEYS` as strings."""
    _check_limits(path)
    config = OmegaConf.load(path)  # its syntax errors name the file and the line
    text = path.read_text("utf-8")
    if _IDENTIFIER_KEY_PATTERN.search(text) and (root := yaml.compose(text, yaml.SafeLoader)):
        _quote_identifiers(root)
        return OmegaConf.create(yaml.serialize(root))
    return config


def _check_limits(path: Path) -> None:
    """Count the nodes that the aliases expand to, from parser events and so without expanding them."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_FILE_BYTES >> 20} MiB for a YAML file.")
    node_count = 0
    anchor_sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []  # the anchor, and `node_count` at its start
    with path.open("rb") as file:
        for event in yaml.parse(file, yaml.CSafeLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                open_collections.append((event.anchor, node_count))
                anchor_sizes[event.anchor] = MAX_NODES  # an alias inside its own anchor never ends
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, start_count = open_collections.pop()
                anchor_sizes[anchor] = node_count - start_count
            if isinstance(event, yaml.NodeEvent):
                node_count += anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
            if node_count > MAX_NODES or len(open_collections) > MAX_DEPTH:
                raise InputError(
                    f"{path} exceeds the limit of {MAX_NODES:,} values (with aliases expanded) or "
                    f"{MAX_DEPTH} levels of nesting. Move long lists to a manifest."
                )


def _quote_identifiers(node: yaml.Node, parent_key: str = "") -> None:
    if isinstance(node, yaml.ScalarNode):
        is_text_filter = parent_key == "where" and not _NUMBER_PATTERN.fullmatch(node.value)
        if (parent_key in _IDENTIFIER_KEYS or is_text_filter) and not node.tag.endswith((":null", ":merge")):
            node.tag, node.style = "tag:yaml.org,2002:str", '"'
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _quote_identifiers(item, parent_key)
    else:
        for key, value in node.value:
            if parent_key in (*_IDENTIFIER_KEYS, "where"):
                _quote_identifiers(key, parent_key)
                _quote_identifiers(value, parent_key)
            else:
                _quote_identifiers(value, str(key.value))
