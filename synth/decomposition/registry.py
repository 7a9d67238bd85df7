"""The decomposition methods by name."""

from synth.config.project import find_preset
from synth.core.plugins import Registry
from synth.decomposition.method import Method

METHODS: Registry[Method] = Registry(
    Method,
    "decompose",
    "imfsynth.decompositions",
    {
        "emd": "synth.decomposition.emd:Emd",
        "serial_emd": "synth.decomposition.emd:SerialEmd",
        "eemd": "synth.decomposition.ensembles:Eemd",
        "ceemdan": "synth.decomposition.ensembles:Ceemdan",
        "iceemdan": "synth.decomposition.ensembles:ImprovedCeemdan",
        "memd": "synth.decomposition.emd:Memd",
        "na_memd": "synth.decomposition.emd:NoiseAssistedMemd",
        "mask": "synth.decomposition.bands:MaskSift",
        "dct": "synth.decomposition.bands:DctBands",
    },
    find_preset,
)
