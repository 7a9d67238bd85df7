from synth.core.version import __version__ as __version__
