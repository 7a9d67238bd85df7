from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

__version__ = version("imfsynth")


@cache
def describe_installation() -> str:
    """Return the version with a digest of the source, which also tells two checkouts of a version apart."""
    sources = sorted(path.read_text("utf-8") for path in Path(__file__).parents[1].rglob("*.py"))
    return f"imfsynth {__version__} (source {sha256(''.join(sources).encode()).hexdigest()[:12]})"
