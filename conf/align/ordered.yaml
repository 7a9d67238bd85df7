# The nearest slot in octaves, keeping the order of the modes.
name: ordered
min_gap: 0.5  # octaves; closer slots are merged
