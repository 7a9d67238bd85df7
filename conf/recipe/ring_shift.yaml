name: ring_shift
places: 1  # at most, either way
