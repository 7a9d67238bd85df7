name: scaling
sigma: 0.1
per_channel: false
centred: false
