"""Array types, hashing, settings, plug-ins, progress, threads and compilation."""
