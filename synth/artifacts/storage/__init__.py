"""Local, in-memory and remote files: checksums, atomic writes and the cache."""
