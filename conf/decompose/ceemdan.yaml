name: ceemdan
trials: 100
noise: 0.2
seed: 0
sifts: null  # a fixed count; null lets the stop rule decide
stop: rilling
max_modes: null
