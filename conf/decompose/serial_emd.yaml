name: serial_emd
joint: true
before_split: false
sifts: null  # a fixed count; null lets the stop rule decide
stop: rilling
max_modes: null
