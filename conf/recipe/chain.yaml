name: chain
steps:  # each works on the samples of the one before
  - name: graft
  - name: time_shift
    share: 0.05
  - name: scaling
    sigma: 0.1
