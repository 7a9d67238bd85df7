name: mix
recipes:  # each makes a share of the samples
  - name: graft
  - name: time_warp
    sigma: 0.1
  - name: jitter
    sigma: 0.03
weights: null  # one for each recipe; null shares equally
