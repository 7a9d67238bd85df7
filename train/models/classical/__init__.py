"""Models that extract one feature row per sample, and their shared parts."""
