name: emd
sifts: null  # a fixed count; null lets the stop rule decide
stop: rilling
max_modes: null
