"""The files of a source: discovery, path fields, manifests, events, and loading into raw records."""
