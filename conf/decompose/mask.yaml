name: mask
first_mask: 0.25
max_modes: null
