name: device_shift
degrees: 180    # maximum rotation of sensors of kind axes
places: null    # maximum shift of a ring, in electrodes; null is any
near: 0.5       # fraction of samples within 45 degrees and one electrode
mirror: 0.5     # probability that a ring that is not near is mirrored
polarity: 0.25  # probability that voltages are inverted
gain: 0.6       # standard deviation of the log gain
tilt: 0.25      # standard deviation of the frequency response's exponent
bandwidth: 0.4  # lowest cutoff, relative to the Nyquist frequency
noise: 0.1      # maximum, relative to a channel's standard deviation
