"""The aligners by name."""

from synth.config.project import find_preset
from synth.core.plugins import Registry
from synth.decomposition.align.base import Aligner

DEFAULT = "ordered"

ALIGNERS: Registry[Aligner] = Registry(
    Aligner,
    "align",
    "imfsynth.aligners",
    {
        "index": "synth.decomposition.align.base:ByIndex",
        "ordered": "synth.decomposition.align.spectral:Ordered",
        "assignment": "synth.decomposition.align.spectral:Assignment",
        "k_cardinality": "synth.decomposition.align.spectral:KCardinality",
        "hierarchical": "synth.decomposition.align.spectral:Hierarchical",
        "dbscan": "synth.decomposition.align.spectral:Dbscan",
    },
    find_preset,
)
