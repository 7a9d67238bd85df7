"""Parsing of physical units, conversion factors, and groups of channels that share a scale."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from math import pi

FIF_UNITS = {107: "V", 112: "T", 201: "T/m"}  # by the codes that MNE uses
_PREFIXES = {"": 1.0, "k": 1e3, "c": 1e-2, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_ABBREVIATIONS = {"micro|μ": "u", "milli": "m", "nano": "n", r"\^": ""}
_ABBREVIATIONS |= {"volts?": "v", "sec(ond)?s?": "s", "minutes?": "min"}
_ABBREVIATIONS |= {"degrees?|°": "deg", "radians?": "rad"}

# (base unit, multiplier) by lower-case spelling. Only S, for siemens, is case-sensitive.
_KNOWN_UNITS = {
    prefix + base: (base, multiplier)
    for base in ("v", "a", "n", "t", "pa", "m", "s", "S")
    for prefix, multiplier in _PREFIXES.items()
}
_KNOWN_UNITS |= {"min": ("s", 60.0), "m/s2": ("m/s2", 1.0)}
_KNOWN_UNITS |= {"g": ("m/s2", 9.80665), "mg": ("m/s2", 9.80665e-3)}
_KNOWN_UNITS |= {"rad": ("rad", 1.0), "deg": ("rad", pi / 180)}
_KNOWN_UNITS |= {"rad/s": ("rad/s", 1.0), "deg/s": ("rad/s", pi / 180), "dps": ("rad/s", pi / 180)}


@lru_cache(maxsize=1024)
def _parse_unit(unit: str) -> tuple[str, float]:
    text = "".join(unicodedata.normalize("NFKC", unit).split()).strip("()[]")
    spelling = text.lower()
    for pattern, abbreviation in _ABBREVIATIONS.items():
        spelling = re.sub(pattern, abbreviation, spelling)
    if re.fullmatch("[mnuμ]S", text):
        spelling = f"{spelling[0]}S"
    return _KNOWN_UNITS.get(spelling, (spelling, 1.0))


def is_known_unit(unit: str) -> bool:
    return _parse_unit(unit) in _KNOWN_UNITS.values()


def get_conversion_factor(unit: str, new_unit: str) -> float | None:
    """Return the factor from `unit` to `new_unit`, or None if their dimensions differ."""
    (base, multiplier), (new_base, new_multiplier) = _parse_unit(unit), _parse_unit(new_unit)
    return multiplier / new_multiplier if base == new_base else None


def get_scale_names(units: Sequence[str], *, drawing: bool = False) -> list[str]:
    """Return a scale name per channel, shared by the channels of one unit and by a drawing's x and y."""
    spellings: dict[tuple[str, float], str] = {}
    defaults = (f"of channel {0 if drawing and index < 2 else index}" for index in range(len(units)))
    pairs = zip(units, defaults, strict=True)
    return [spellings.setdefault(_parse_unit(unit), unit) if unit else default for unit, default in pairs]
