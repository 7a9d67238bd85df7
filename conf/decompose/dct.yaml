name: dct
per_octave: 1
max_modes: null
