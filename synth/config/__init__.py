"""Project discovery and configuration. This is the only package that imports Hydra."""
