name: jitter
sigma: 0.03  # of each channel's standard deviation
