"""Hydra discovers this module, so `dvc exp run` composes a project's conf/ exactly as the commands do."""

from synth.config.source import ProjectSearchPath, ProjectSource

__all__ = ["ProjectSearchPath", "ProjectSource"]
