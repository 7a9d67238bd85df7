name: gain
sigma: 0.5  # of the natural logarithm of the factor
per_channel: false
centred: false
