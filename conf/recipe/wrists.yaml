# Recombination, then what leaves a tremor a tremor: another angle, the other wrist, a mirror image.
name: chain
steps:
  - name: graft
  - name: rotate
    degrees: 180
  - name: channel_swap
    probability: 0.5
  - name: rotation  # a sign flip
